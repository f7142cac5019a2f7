-- Each task's checkpoints are sealed with a key that comes from this seed and the task's id. Every job gets its own.
alter table job add column checkpoint_seed bytea not null
    default sha256(uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

create function checkpoint_key(seed bytea, task_id text) returns text language sql immutable
    return encode(sha256(seed || convert_to(task_id, 'UTF8')), 'hex');
