"""Feeds files and frames to the pipeline, for Python, the command line and Ray."""

from nashduel_service.library.inputs import Input, read_responses
from nashduel_service.library.labellers import study_on, without_flagged
from nashduel_service.library.leaderboard import rank_on
from nashduel_service.library.prompts import diversity_on, file_job, prepare, stream_on

__all__ = [
    "Input",
    "diversity_on",
    "file_job",
    "prepare",
    "rank_on",
    "read_responses",
    "stream_on",
    "study_on",
    "without_flagged",
]
