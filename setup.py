"""The C extension. Everything else about the package is in pyproject.toml."""

from tempfile import TemporaryDirectory

from setuptools import Extension, setup

NUMBERS = Extension(
    "sagemaker_tfs.formats.json._numbers",
    ["sagemaker_tfs/formats/json/_numbers.c"],
    extra_compile_args=["-O3"],
    py_limited_api=True,  # one build serves every Python that we support
    optional=True,  # without a C compiler, JSON is read more slowly
)
# setuptools never empties its build folder, so one that is kept would ship deleted modules.
with TemporaryDirectory() as build:
    options = {"build": {"build_base": build}, "bdist_wheel": {"py_limited_api": "cp311"}}
    setup(ext_modules=[NUMBERS], options=options)
