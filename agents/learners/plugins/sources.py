"""A plug-in's source is read once. Its revision and the code that runs both come from that copy.

So an edit under a running worker reaches nothing, not even a module that is imported later, and
neither does stale bytecode.
"""

import ast
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.metadata import Distribution
from importlib.util import decode_source, find_spec, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any


class _SnapshotLoader(SourceFileLoader):
    def __init__(self, name: str, path: Path) -> None:
        super().__init__(name, str(path))
        self.text = decode_source(path.read_bytes())  # With every kind of line end as "\n".

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.text, self.path)


class _SnapshotFinder(MetaPathFinder):
    def __init__(self) -> None:
        self.packages: dict[str, dict[str, _SnapshotLoader]] = {}

    def get_loaders(self, package: str) -> dict[str, _SnapshotLoader]:
        if package not in self.packages:
            loaders = {name: _SnapshotLoader(name, path) for name, path in _iter_modules(package)}
            self.packages.setdefault(package, loaders)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        return self.packages[package]

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        loaders = self.packages.get(get_top_level_package(name))
        if loaders is None:
            return None
        if name in loaders:
            return spec_from_file_location(name, loaders[name].path, loader=loaders[name])
        if (added_spec := PathFinder.find_spec(name, path)) and type(
            added_spec.loader
        ) is SourceFileLoader:
            raise ImportError(f"{name} was added after this process started; restart it")
        return None


_snapshot_finder = _SnapshotFinder()


def get_top_level_package(module: str) -> str:
    return module.partition(".")[0]


def snapshot_sources(
    package: str, distribution: Distribution, plugin_packages: Collection[str]
) -> dict[str, str]:
    """The text of each module in a top-level package, by name; imports get that text from now on.

    Imported packages are included if they are in `distribution` or `plugin_packages`.
    """
    texts: dict[str, str] = {}
    directory, visited, pending = _find_install_directory(package), {package}, [package]
    while pending:
        for name, loader in _snapshot_finder.get_loaders(pending.pop()).items():
            texts[name] = loader.text
            imported = set(_iter_imported_packages(loader.text)) - visited
            visited |= imported
            pending += [
                imported_package
                for imported_package in imported
                if imported_package in plugin_packages
                or _is_in_distribution(distribution, directory, imported_package)
            ]
    return texts


def find_changed_module(texts: Mapping[str, str]) -> str | None:
    """A module that was edited, added or removed since `snapshot_sources` returned `texts`."""
    paths = dict(
        pair
        for package in set(map(get_top_level_package, texts))
        for pair in _iter_modules(package)
    )
    for name in sorted(paths.keys() | texts.keys()):
        try:
            if decode_source(paths[name].read_bytes()) != texts[name]:
                return name
        except KeyError, OSError, SyntaxError, ValueError:  # The last two come from decoding.
            return name
    return None


def _is_in_distribution(distribution: Distribution, directory: Path | None, package: str) -> bool:
    if (
        directory is None
        or package in sys.stdlib_module_names
        or _find_install_directory(package) != directory
    ):
        return False
    # An editable install lists no files, but its directory holds no other distribution.
    if directory != Path(str(distribution.locate_file(""))).resolve():
        return True
    return any(file.parts[0].removesuffix(".py") == package for file in distribution.files or ())


def _find_package_roots(package: str) -> list[Path]:
    spec = find_spec(package)
    if spec is None:
        return []
    return [
        Path(location)
        for location in spec.submodule_search_locations or [spec.origin or ""]
        if location
    ]


def _find_install_directory(package: str) -> Path | None:
    return next((root.parent.resolve() for root in _find_package_roots(package)), None)


def _iter_modules(package: str) -> Iterator[tuple[str, Path]]:
    for root in _find_package_roots(package):
        if root.suffix == ".py":
            yield package, root
        for path in sorted(root.rglob("*.py"), reverse=True):  # `x/__init__.py` outranks `x.py`.
            parts = path.relative_to(root).with_suffix("").parts
            if all(part.isidentifier() for part in parts):  # Not an editor's backup.
                yield ".".join([package, *parts]).removesuffix(".__init__"), path


def _iter_imported_packages(text: str) -> Iterator[str]:
    with suppress(SyntaxError):  # If the module is ever imported, that reports it.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (get_top_level_package(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield get_top_level_package(node.module)
