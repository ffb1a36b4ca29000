"""Threads see their own copies of variables, in every TLS model and both dialects."""

import pytest

from tests.drivers.toolchains import SOURCES, execute

MAIN = SOURCES / "tls_main.c"
VARIABLES = SOURCES / "tls.c"
MODELS = {
    "global-dynamic": ("-fPIC", "-ftls-model=global-dynamic", "-mtls-dialect=trad"),
    "local-dynamic": ("-fPIC", "-ftls-model=local-dynamic", "-mtls-dialect=trad"),
    "descriptors": ("-fPIC", "-mtls-dialect=desc"),
    "initial-exec": ("-fPIC", "-ftls-model=initial-exec"),
    "local-exec": ("-fPIE", "-ftls-model=local-exec"),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("output", ["-pie", "-static"])
def test_in_an_executable(cc, output, model):
    execute(cc.build("tls", MAIN, VARIABLES, "-pthread", output, *MODELS[model]))


@pytest.mark.parametrize(
    ("in_library", "in_program"),
    [
        ("global-dynamic", "global-dynamic"),
        ("local-dynamic", "initial-exec"),
        ("descriptors", "descriptors"),
        ("initial-exec", "descriptors"),
    ],
)
def test_across_a_library(cc, in_library, in_program):
    cc.library("tls", VARIABLES, *MODELS[in_library])
    execute(cc.program(MAIN, "-ltls", "-pthread", *MODELS[in_program]))


@pytest.mark.parametrize("model", ["global-dynamic", "descriptors", "initial-exec"])
def test_across_a_library_in_the_extreme_code_model(cc, model):
    cc.library("tls", VARIABLES, "-mcmodel=extreme", *MODELS[model])
    execute(cc.program(MAIN, "-ltls", "-pthread", "-mcmodel=extreme", *MODELS[model]))


@pytest.mark.parametrize("option", ["-mno-relax", "-Wl,--no-relax"])
def test_static_descriptors_without_relaxation(cc, option):
    execute(cc.build("tls", MAIN, VARIABLES, "-pthread", "-static", option, *MODELS["descriptors"]))


def test_local_exec_in_a_library_is_refused(gcc):
    gcc("-c", VARIABLES, *MODELS["local-exec"])
    assert "tls.o" in gcc.refusal("-shared", "tls.o")
