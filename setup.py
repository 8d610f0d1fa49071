from glob import glob

import numpy
from setuptools import Extension, setup

runtime = Extension(
    "gemmsmith._runtime",
    sources=sorted(glob("src/runtime/*.c")),
    depends=glob("src/runtime/*.h"),
    libraries=["m"],
    extra_compile_args=[
        *("-std=gnu11", "-O3", "-flto", "-fvisibility=hidden", "-pthread", "-Wall", "-Wextra"),
        "-fno-plt",  # looking a symbol up at its first call can overflow a small stack
        *("-isystem", numpy.get_include()),
    ],
    extra_link_args=["-flto", "-pthread"],
)
setup(ext_modules=[runtime])
