"""Every form of input, turned into one validated, columnar batch of prompts."""
