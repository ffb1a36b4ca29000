"""Compiles the assembler with mypyc when a wheel is built. With no C compiler, the same source runs.

Editable installs are never compiled, and LARCH_RELAX_COMPILE=0 asks for a plain wheel.
"""

import os
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

# These run once, or are loaded only on demand.
NOT_COMPILED = {"__init__.py", "api.py", "options.py", "preprocess.py", "info.py"}
MYPY_OPTIONS = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-site-packages"]


def hot_modules():
    assembler = sorted(Path("larch_relax/assembler").rglob("*.py"))
    paths = [path.as_posix() for path in assembler if path.name not in NOT_COMPILED]
    return [*paths, "larch_relax/arch/instructions.py", "larch_relax/arch/registers.py"]


def wants_compiling():
    return os.environ.get("LARCH_RELAX_COMPILE") != "0" and sys.implementation.name == "cpython"


class MaybeCompiled(Distribution):
    def has_ext_modules(self):
        return wants_compiling()


class BuildIfPossible(build_ext):
    """Translates to C only once a compiler is known to work, and keeps all of the result or none."""

    def finalize_options(self):
        super().finalize_options()
        self.extensions = self.extensions or []

    def run(self):
        if self.editable_mode or self.inplace or not self.compiler_works():
            return
        from mypyc.build import mypycify

        self.distribution.ext_modules = mypycify(
            [*MYPY_OPTIONS, *hot_modules()],
            opt_level="3",
            debug_level="0",
            group_name="larch_relax.assembler",
        )
        for extension in self.distribution.ext_modules:
            # A new compiler's new warning must not cost the speed.
            extension.extra_compile_args = [
                flag for flag in extension.extra_compile_args if flag != "-Werror"
            ]
        builder = build_ext(self.distribution)
        builder.ensure_finalized()
        try:
            builder.run()
        except (BaseError, CCompilerError) as failure:
            self.warn(f"the assembler will run uncompiled: {failure}")
            for path in builder.get_outputs():
                Path(path).unlink(missing_ok=True)

    def compiler_works(self):
        from setuptools import Extension

        source = Path(self.build_temp, "probe.c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
        probe = build_ext(Distribution({"ext_modules": [Extension("probe", [str(source)])]}))
        probe.build_lib = probe.build_temp = self.build_temp
        probe.ensure_finalized()
        try:
            probe.run()
        except (BaseError, CCompilerError) as failure:
            self.warn(f"no working C compiler, so the assembler will run uncompiled: {failure}")
            return False
        return True


setup(distclass=MaybeCompiled, cmdclass={"build_ext": BuildIfPossible})
