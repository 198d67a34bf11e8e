"""A result as words and pictures: for the terminal, HTML, Markdown and JUnit. Nothing here opens a model."""

from dfonnx.report.files import documents

__all__ = ["documents"]
