# From a clone: micromamba create -f environment.yml (or conda env create -f environment.yml)
name: omtoolkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - anywidget>=0.9.13
  - ipywidgets>=8.1.5
  - joblib>=1.5.0
  - jupyterlab>=4.2.5
  - lazy-loader>=0.4
  - matplotlib-base>=3.9.2
  - numba>=0.61.2
  - numpy>=2.0.2
  - pandas>=2.2.3
  - pyserial>=3.5
  - python-flatbuffers>=24.3.25
  - threadpoolctl>=3.5.0
  - tqdm>=4.66.5
  - voila>=0.5.8
  - pip
  - pip:
      - .  # This also brings circle-schema, which conda-forge does not have.
