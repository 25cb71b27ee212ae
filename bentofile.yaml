# cp -r RUN/model model && bentoml build
service: deploy.bento:Newkind
description: Sorts images into known and newly discovered classes.
include:
  - /deploy/bento.py
  - /model/
  - /newkind/__init__.py
  - /newkind/core/
  - /newkind/features/
  - /pyproject.toml
  - /serving/
exclude:
  - __pycache__/
envs:
  - {name: BENTOML_DO_NOT_TRACK, value: "true"}
