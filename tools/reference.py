"""A MkDocs hook that writes the API reference from the docstrings, a page for each namespace."""

import html
import inspect
import operator
import re

import numpy as np
from mkdocs.structure.files import File

import tensorlite as tl

NAMESPACES = """Tensor autograd nn nn.functional nn.init nn.utils optim optim.lr_scheduler data summary distributed tpu
linalg fft random scipy.special scipy.linalg scipy.signal scipy.integrate""".split()
PAGES = {"tl": tl} | {f"tl.{name}": operator.attrgetter(name)(tl) for name in NAMESPACES}
RETURNED = {"tl.jit": tl.jit(abs), "tl.profile": tl.profile()}
"""The functions whose results have methods of their own."""


def on_config(config):
    config.nav.append({"Namespaces": [{title: f"reference/{title}.md"} for title in PAGES]})


def on_files(files, config):
    for title, namespace in PAGES.items():
        entries = [entry(f"{title}.{name}", thing, "##") for name, thing in members(namespace)]
        text = "\n\n".join([f"# {title}", prose(namespace), *entries])
        files.append(File.generated(config, f"reference/{title}.md", content=text))


def members(owner):
    """Yield the public functions, classes and properties that have a docstring from tensorlite."""
    holder = owner if inspect.ismodule(owner) or inspect.isclass(owner) else type(owner)
    for name in sorted(dir(owner), key=str.lower):
        thing = getattr(holder, name, None)
        definition = thing.fget if isinstance(thing, property) else thing
        is_public = not name.startswith("_") and callable(definition) and definition.__doc__
        is_scipys = isinstance(inspect.unwrap(definition), np.ufunc)
        if is_public and getattr(definition, "__module__", "").startswith("tensorlite") and not is_scipys:
            yield name, thing


def entry(path, thing, level):
    name = path.rpartition(".")[2]
    if thing is tl.Tensor:
        return f"{level} {name}\n\nSee [`tl.Tensor`](tl.Tensor.md)."
    parts = [f"{level} `{name}`", *signature(path, thing), prose(thing)]
    if path in RETURNED:
        parts += [entry(f"{path}(...).{each}", member, "###") for each, member in members(RETURNED[path])]
    elif inspect.isclass(thing):
        # What a class inherits from a public base stands under that base.
        inherited = [member for base in thing.__mro__[1:] if is_listed(base) for _, member in members(base)]
        parts += [entry(f"{name}.{each}", member, "###") for each, member in members(thing) if member not in inherited]
    return "\n\n".join(parts)


def is_listed(kind):
    return any(vars(namespace).get(kind.__name__) is kind for namespace in PAGES.values())


def signature(path, thing):
    """Yield the call as a block of code, without `self` or annotations, if there is one."""
    if callable(thing) and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        parameters = inspect.signature(thing).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        yield f"```python\n{path}{inspect.Signature(bare)}\n```"


def prose(thing):
    """Return a docstring as Markdown, with its `Args:` as a list."""
    text = inspect.getdoc(thing).replace("Args:\n", "\n")
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"(`[^`]*`)|[<>&]", lambda match: match[1] or html.escape(match[0]), text)
