# cp -r RUN/model model && bentoml build
# serving/ imports nothing else of ours, so a bento is that folder and the model.
service: serving.service:Newkind
description: Sorts images into known and newly discovered classes.
include:
  - /serving/
  - /model/
envs:
  - {name: BENTOML_DO_NOT_TRACK, value: "true"}
python:
  packages:  # those of pyproject.toml's dependencies that serving/ imports
    - bentoml>=1.4.40,<1.5
    - filelock>=3.13
    - numpy>=2.0
    - onnxruntime-gpu>=1.23; platform_machine == 'x86_64' and sys_platform == 'linux' or platform_machine == 'AMD64'
    - onnxruntime>=1.23; (platform_machine != 'x86_64' or sys_platform != 'linux') and platform_machine != 'AMD64'
    - pillow>=11.3
    - pillow-heif>=1.0
    - prometheus-client>=0.20
    - psutil>=6
    - pydantic>=2.11
    - pydantic-settings>=2.5
    - python-multipart>=0.0.18
    - starlette
    - uvicorn>=0.30
