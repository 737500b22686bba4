# conda supplies Python; the libraries are the versions that `make` installs.
name: advgeom
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[book,test]
