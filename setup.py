"""Compiles the assembler with mypyc when a wheel is built. With no C compiler, the same source runs.

Editable installs are never compiled, and LARCH_RELAX_COMPILE=0 asks for a plain wheel.
"""

import os
import sys
import sysconfig
from pathlib import Path

from setuptools import Distribution, Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

# These run once, are loaded only on demand, or need the interpreter.
NOT_COMPILED = {"__init__.py", "api.py", "options.py", "preprocess.py", "info.py", "predefined.py"}
# Only mypy's own packages are there during a build, and `make lint` has checked the types already.
MYPY_OPTIONS = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--no-site-packages"]


def hot_modules():
    assembler = sorted(
        [*Path("larch_relax/assembler").rglob("*.py"), *Path("larch_relax/preprocessor").glob("*.py")]
    )
    paths = [path.as_posix() for path in assembler if path.name not in NOT_COMPILED]
    return [*paths, "larch_relax/arch/instructions.py"]


class MaybeCompiled(Distribution):
    def has_ext_modules(self):
        return os.environ.get("LARCH_RELAX_COMPILE") != "0" and sys.implementation.name == "cpython"


class BuildIfPossible(build_ext):
    """Keeps all of the compiled modules, or none."""

    def finalize_options(self):
        super().finalize_options()
        self.extensions = self.extensions or []

    def run(self):
        if self.editable_mode or self.inplace:
            return
        self.remove_compiled()
        try:
            # Translating to C takes a while, so first see whether anything can be compiled.
            self.compile([self.probe()], self.build_temp)
            self.compile(self.translate(), self.build_lib)
        except (BaseError, CCompilerError, OSError, SystemExit) as failure:
            self.warn(f"the assembler will run uncompiled, and several times slower: {failure}")
            self.remove_compiled()

    def remove_compiled(self):
        for path in Path(self.build_lib).rglob("*" + sysconfig.get_config_var("EXT_SUFFIX")):
            path.unlink()

    def probe(self):
        source = Path(self.build_temp, "probe.c")
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
        return Extension("probe", [str(source)])

    def translate(self):
        from mypyc.build import mypycify

        arguments = [*MYPY_OPTIONS, f"--cache-dir={self.build_temp}/mypy", *hot_modules()]
        extensions = mypycify(arguments, debug_level="0", group_name="larch_relax")
        for extension in extensions:
            # A new compiler's new warning must not cost the speed.
            extension.extra_compile_args = [
                flag for flag in extension.extra_compile_args if flag != "-Werror"
            ]
        return extensions

    def compile(self, extensions, folder):
        builder = build_ext(Distribution({"ext_modules": extensions}))
        builder.build_lib, builder.build_temp = folder, self.build_temp
        builder.ensure_finalized()
        builder.run()


setup(distclass=MaybeCompiled, cmdclass={"build_ext": BuildIfPossible})
