from glob import glob

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

GNU_FLAGS = ["-std=gnu11", "-O3", "-flto", "-Wall", "-Wextra", "-isystem", numpy.get_include()]
POSIX_FLAGS = [
    "-fvisibility=hidden",
    "-pthread",
    "-fno-plt",  # looking a symbol up at its first call can overflow a small stack
]
# Visual Studio 2022 17.5 is the first with <stdatomic.h>.
MSVC_FLAGS = ["/std:c11", "/experimental:c11atomics", f"/I{numpy.get_include()}"]


class BuildRuntime(build_ext):
    def build_extension(self, extension):
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = MSVC_FLAGS
        elif self.plat_name.startswith("win"):  # mingw-w64
            extension.extra_compile_args = [*GNU_FLAGS, "-DMS_WIN64"]
            extension.extra_link_args = ["-flto", "-static"]
        else:
            extension.extra_compile_args = GNU_FLAGS + POSIX_FLAGS
            extension.extra_link_args = ["-flto", "-pthread", "-lm"]
        super().build_extension(extension)


runtime = Extension(
    "gemmsmith._runtime",
    sources=sorted(glob("src/runtime/**/*.c", recursive=True)),
    depends=glob("src/runtime/*/*.h"),
)
setup(ext_modules=[runtime], cmdclass={"build_ext": BuildRuntime})
