"""Renders the HTML pages, in which users' text must stay text."""

from soundstudy.text import one_line, utf_8


def render_page(package: str, template: str, **values: object) -> bytes:
    """Fills in a template of the package. Every value is escaped, and kept to one line."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(package, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Jinja's own Markup is a subclass of str, and must pass unchanged.
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    return utf_8(templates.get_template(template).render(**values))
