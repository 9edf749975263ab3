"""An extension for Griffe, which reads the docstrings for the API reference.

Griffe renders a section as code only if its title is "Examples:". The docstrings say "Example:", which it would read as
Markdown, so that each `>>>` became a quotation and each printed list a link.
"""

import re

import griffe


class RenderExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.M)
