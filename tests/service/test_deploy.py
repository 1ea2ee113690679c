"""What deploy/ says of the service is true. `make check-chart` runs the chart itself."""

import json
import re
from importlib.metadata import metadata, version
from pathlib import Path

import typer
import yaml

from nashduel_service.api.metrics import Metrics
from nashduel_service.cli import app
from nashduel_service.schemas import settings
from nashduel_service.schemas.settings import Limits

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm" / "nashduel"

_SERIES = {"counter": ["_total"], "gauge": [""], "histogram": ["_bucket", "_sum", "_count"]}
# The collector reads /proc, so other systems do not export these.
_ON_LINUX = {"nashduel_process_resident_memory_bytes", "nashduel_process_cpu_seconds_total"}


def test_the_dashboard_and_the_autoscaler_name_only_exported_metrics():
    families = Metrics().registry.collect()
    exported = {family.name + suffix for family in families for suffix in _SERIES[family.type]}
    if not Path("/proc/self/stat").exists():
        exported |= _ON_LINUX
    files = CHART / "dashboard.json", CHART / "templates/autoscaler.yaml", *DEPLOY.glob("*adapter*")
    named = set(re.findall(r"nashduel_\w+", "".join(file.read_text() for file in files)))
    assert named
    assert named <= exported


def test_every_setting_is_one_that_the_service_reads():
    options = typer.main.get_command(app).commands["serve"].params
    read = {option.envvar for option in options} | {"NASHDUEL_API_KEYS"}
    read |= {settings.JUDGE_KEY_VARIABLE, settings.ENCODER_KEY_VARIABLE}
    for file in (DEPLOY / "Dockerfile", CHART / "values.yaml", *CHART.glob("templates/*.tpl")):
        assert set(re.findall(r"NASHDUEL_\w*[A-Z]\b", file.read_text())) <= read
    # The chart builds these names from a judge's fields.
    schema = json.loads((CHART / "values.schema.json").read_bytes())
    fields = set(schema["definitions"]["serverField"]["enum"]) - {"existingSecret", "secretKey"}
    assert {"NASHDUEL_JUDGE_" + re.sub("(?=[A-Z])", "_", name).upper() for name in fields} <= read


def test_the_chart_follows_the_package():
    assert yaml.safe_load((CHART / "Chart.yaml").read_bytes())["appVersion"] == version("nashduel")
    values = yaml.safe_load((CHART / "values.yaml").read_bytes())
    assert values["requestTimeout"] == Limits.request_timeout


def test_every_accelerator_is_an_extra_of_jax():
    image = json.loads((CHART / "values.schema.json").read_bytes())["properties"]["image"]
    extras = metadata("jax").get_all("Provides-Extra")
    assert set(image["properties"]["accelerator"]["enum"]) <= set(extras)
