name: notebook
memory: 2G
publish: 8888
idle_suspend: 30m
hooks:
  # This runs once. What it installs floats with the job.
  prolog: python3 -m venv /root/venv && /root/venv/bin/pip install jupyterlab
# Afloat checks who is calling, so Jupyter needs no token of its own.
# Requests arrive under the job's published host name, which Jupyter must be told to accept.
command: >-
  exec /root/venv/bin/jupyter-lab --allow-root --no-browser --port=8888
  --IdentityProvider.token= --ServerApp.allow_remote_access=True
