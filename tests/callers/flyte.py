"""Drives `float` through the unchanged Flyte plugin. Usage: flyte.py IMAGE"""

import asyncio
import json
import sys

from flyteidl.core.execution_pb2 import TaskExecution
from flytekit import Resources, task
from flytekit.configuration import ImageConfig, SerializationSettings
from flytekit.extend.backend.base_connector import ConnectorRegistry
from flytekit.tools.translator import get_serializable
from flytekitplugins.mmcloud import MMCloudConfig

IMAGE = sys.argv[1]


@task(
    task_config=MMCloudConfig(submit_extra="--name flyte --migratePolicy [enable=true]"),
    requests=Resources(cpu="1", mem="1Gi"),
    limits=Resources(cpu="2", mem="2Gi"),
    container_image=IMAGE,
    environment={"ACTION": "exit 0"},
)
def succeeds():
    pass


@task(task_config=MMCloudConfig(), container_image=IMAGE, environment={"ACTION": "exit 3"})
def fails():
    pass


@task(task_config=MMCloudConfig(), container_image=IMAGE, environment={"ACTION": "sleep 1000"})
def lingers():
    pass


async def drive(entity):
    settings = SerializationSettings(ImageConfig.auto(img_name=IMAGE), project="lab", domain="test", version="1")
    template = get_serializable({}, settings, entity).template
    connector = ConnectorRegistry.get_connector(template.type)
    job = await connector.create(template)
    phases = [(await connector.get(job)).phase]
    if entity is lingers:
        await connector.delete(job)
    while phases[-1] == TaskExecution.RUNNING:
        await asyncio.sleep(0.2)
        phases.append((await connector.get(job)).phase)
    await connector.delete(job)
    return {"id": job.job_id, "phase": TaskExecution.Phase.Name(phases[-1])}


print(json.dumps([asyncio.run(drive(entity)) for entity in (succeeds, fails, lingers)]))
