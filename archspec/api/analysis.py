"""What `Network.analyze` gives."""

from archspec import analysis
from archspec.views.summary import analysis_html, analysis_text


class Analysis(analysis.GraphAnalysis):
    """It prints as `archspec analyze` does, and a notebook shows it as a table."""

    def __str__(self) -> str:
        return analysis_text(self)

    def _repr_html_(self) -> str:
        return analysis_html(self)
