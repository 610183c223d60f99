from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="keras-constraints",
    version="0.1.0",
    description="Turn relations between inputs into constraints on Keras embeddings.",
    long_description=Path(__file__).with_name("README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["keras_constraints*", "arith*", "gqa*", "nmn*"]),
    package_data={
        "keras_constraints": ["py.typed", "experiments/templates/*"],
        "nmn": ["py.typed", "asking/skerrow/*"],
    },
    install_requires=[
        "chardet>=7.7",
        "filelock>=4.7",
        "h5py>=3.11",
        "jinja2>=3.1",
        "keras>=3.15,<3.17",
        "matplotlib>=3.8",
        "msgspec>=0.19",
        "numpy>=1.26",
        "openpyxl>=3.1.3",
        "pillow>=11.3",
        "pyparsing>=3.1",
        "scikit-learn>=1.6",
        "scipy>=1.13.1",
        "tensorboard>=2.20",
        "tensorflow>=2.20",
        "threadpoolctl>=3.1",
        "tqdm>=4.66.3",
        "wrapt>=1.14",
    ],
    entry_points={
        "console_scripts": ["keras-constraints = keras_constraints.cli.main:main"]
    },
    extras_require={
        "dev": [
            "build",
            "mypy",
            "pandas",
            "pytest",
            "pytest-xdist",
            "ruff",
            "tokenizers>=1",
        ],
        "parser": ["spacy>=3.8.15,<3.9"],
        "pretrained": [
            "huggingface-hub>=1.0",
            "pillow-heif>=1.0",
            "safetensors>=0.5",
            "sentencepiece>=0.2.2",
        ],
    },
)
