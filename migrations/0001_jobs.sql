-- A `record` holds the state machine's own form of a row. The generated columns serve constraints and indexes.
-- Rows that a reconciler works on are due at `due_at`, and claimed by one replica until `lease_until`.
-- Locks are taken in this order: job_group, task, a pool's or an array's placement, hosts by id, volume, job_status, job.

create table deployment (
    only_row boolean primary key default true check (only_row),
    -- Tags every cloud resource, so that sweeps leave other deployments alone.
    id text not null default gen_random_uuid()::text,
    -- Every replica keeps `last_seen` fresh. A gap is an outage, and moves `awake_since`.
    awake_since timestamptz not null default now(),
    last_seen timestamptz not null default now(),
    -- The authority behind generated certificates, in PEM. Made when it is first needed.
    authority_certificate text,
    authority_key text
);
insert into deployment default values;

create table app_user (
    name text primary key,
    serial bigint generated always as identity unique,
    role text not null check (role in ('admin', 'member')),
    disabled boolean not null default false,
    max_tasks bigint,
    max_cpus float8,
    created_at timestamptz not null default now()
);

create table api_token (
    id text primary key,
    serial bigint generated always as identity unique,
    user_name text not null references app_user,
    label text not null,
    sha256 bytea not null unique,
    created_at timestamptz not null default now(),
    last_used_at timestamptz
);

-- A one-time link, or a browser's cookie. Each ends with the token that it goes back to.
create table sign_in (
    sha256 bytea primary key,
    is_link boolean not null,
    user_name text not null references app_user,
    token_id text not null references api_token on delete cascade,
    expires_at timestamptz not null,
    -- It then opens that job's published port, and nothing else.
    job_id text
);

create table secret (
    owner text not null references app_user,
    name text not null,
    serial bigint generated always as identity,
    -- A nonce, and then AES-256-GCM.
    sealed bytea not null,
    set_at timestamptz not null default now(),
    primary key (owner, name)
);

create extension if not exists pg_trgm;

create table job (
    id text primary key,
    serial bigint generated always as identity unique,
    spec jsonb not null,
    owner text not null references app_user,
    submitted_at timestamptz not null default now(),
    idempotency_key text,
    request_sha256 bytea not null,
    -- Fixed at submission, so that a change of configuration never parts a task from its checkpoints.
    store jsonb,
    secrets text[] not null default '{}',
    -- These three repeat what the spec and the tasks say, so that every filter of the job list has an index.
    state text not null default 'queued',
    tags text[] not null,
    search_text text not null,
    active boolean not null generated always as (state not in ('succeeded', 'failed', 'cancelled')) stored,
    unique (owner, idempotency_key)
);
create index job_by_state on job (state, serial);
create index job_by_owner on job (owner, serial);
create index job_active on job (serial) where active;
create index job_with_budget on job (serial) where active and spec ->> 'budget' is not null;
create index job_by_time on job (submitted_at);
create index job_by_text on job using gin (search_text gin_trgm_ops) with (fastupdate = off);

-- For the job list. With an index on `tags`, the planner takes a rare tag for a common one and reads every job.
create table job_tag (
    tag text not null,
    serial bigint not null references job (serial),
    primary key (tag, serial)
);

-- What changes with every task, apart from the job's row and its many indexes.
create table job_status (
    job_id text primary key references job,
    tally jsonb not null,
    last_event bigint not null default 0,
    is_waiting boolean not null generated always as (tally ->> 'waiting' <> '0') stored,
    is_admitted boolean not null generated always as (tally ->> 'admitted' <> '0') stored
) with (fillfactor = 50);
create index job_waiting on job_status (job_id) where is_waiting;
create index job_admitted on job_status (job_id) where is_admitted;

-- What the ranks of a multi-node job have in common. It is locked before any of them.
create table job_group (
    job_id text primary key references job,
    record jsonb not null
) with (fillfactor = 50);

create table job_file (
    job_id text not null references job,
    name text not null,
    executable boolean not null,
    content bytea not null,
    primary key (job_id, name)
);

create table task (
    id text primary key,
    serial bigint generated always as identity,
    job_id text not null references job,
    index integer not null,
    -- Its own line, in an array of commands.
    command text,
    -- Null until something happens to the task, so that a large array is quick to submit and to cancel.
    record jsonb,
    state text not null default 'queued',
    admitted boolean not null default false,
    stdout_len bigint not null default 0,
    stderr_len bigint not null default 0,
    due_at timestamptz,
    lease_until timestamptz not null default '-infinity',
    unique (job_id, index)
-- A record is rewritten at every decision, and is not worth compressing.
) with (toast_tuple_target = 8000);
create index task_due on task (due_at) where due_at is not null;
create index task_waiting on task (job_id, index) where state = 'queued' and not admitted;

create table pool (
    name text primary key,
    serial bigint generated always as identity unique,
    spec jsonb not null,
    token_sha256 bytea unique
);

create table host (
    id text primary key,
    serial bigint generated always as identity unique,
    record jsonb not null,
    -- Who pays for it. Null for a pool's.
    job_id text references job,
    owner_kind text not null generated always as (record -> 'owner' ->> 'kind') stored,
    owner_name text not null generated always as (record -> 'owner' ->> 'name') stored,
    takes_tasks boolean not null,
    is_joined boolean not null generated always as (record ->> 'joined' is not null) stored,
    cpus float8 not null,
    memory bigint not null,
    disk bigint not null,
    gpus integer not null,
    -- Less its berths, so that finding room does not take longer in a larger pool.
    free_cpus numeric not null,
    free_memory bigint not null,
    free_disk bigint not null,
    free_gpus integer not null,
    gone boolean not null generated always as (record ->> 'end' is not null) stored,
    instance_id text generated always as (record ->> 'instance_id') stored,
    created_at timestamptz not null default now(),
    -- In the clear, because a repeated launch must carry the same one. Erased once it is used.
    join_token text,
    credential_sha256 bytea unique,
    agent_version text,
    assignment_version bigint not null default 0,
    due_at timestamptz,
    lease_until timestamptz not null default '-infinity'
) with (fillfactor = 50, toast_tuple_target = 8000);
create index host_due on host (due_at) where due_at is not null;
create index host_present on host (serial) where not gone;
create index host_by_instance on host (instance_id) where not gone;
create index host_by_time on host (created_at);
create index host_by_job on host (job_id);
create index host_by_owner on host (owner_kind, owner_name, serial) where not gone;
create index host_idle on host (owner_kind, owner_name) where not gone and free_memory = memory;
create index host_by_room on host (owner_kind, owner_name, free_cpus) where takes_tasks;

-- A task's place on a host, from when it is promised. It stays as a record once the task has left.
create table berth (
    task_id text not null references task,
    host_id text not null references host on delete cascade,
    job_id text not null,
    cpus numeric not null,
    memory bigint not null,
    disk bigint not null,
    gpus integer not null,
    left_at timestamptz,
    primary key (task_id, host_id)
);
create index berth_by_host on berth (host_id, left_at);
create index berth_by_job on berth (job_id);

-- A replica waits for the host's agent to dial it.
create table call (
    id text primary key,
    host_id text not null references host on delete cascade,
    record jsonb not null,
    expires_at timestamptz not null default now() + interval '10 seconds'
);
create index call_by_host on call (host_id);

-- A host has changed, and its tasks are yet to decide on that.
create table host_news (
    id text primary key references host on delete cascade,
    version uuid not null default gen_random_uuid(),
    -- Most who make a change tell them at once. This is for a task's decision, which cannot, and for a replica that dies.
    due_at timestamptz default now() + interval '2 seconds',
    lease_until timestamptz not null default '-infinity'
);
create index host_news_due on host_news (due_at);

-- Agents' and CRIU's own logs, which must outlive their hosts.
create table host_log (
    host_id text not null references host,
    serial bigint generated always as identity,
    task_id text,
    name text not null,
    text text not null,
    primary key (host_id, serial)
);

create table volume (
    id text primary key,
    task_id text not null references task,
    record jsonb not null,
    gone boolean not null generated always as (record -> 'phase' ->> 'name' = 'deleted') stored,
    due_at timestamptz,
    lease_until timestamptz not null default '-infinity'
);
create index volume_due on volume (due_at) where due_at is not null;
create unique index one_volume_per_task on volume (task_id) where not gone;

create table attempt (
    task_id text not null references task,
    generation integer not null,
    host_id text not null references host,
    record jsonb not null,
    live boolean not null generated always as (record ->> 'ended_at' is null) stored,
    primary key (task_id, generation)
);
create unique index one_live_attempt_per_task on attempt (task_id) where live;
create index attempt_by_host on attempt (host_id) where live;

create table checkpoint (
    task_id text not null references task,
    number integer not null,
    record jsonb not null,
    kept boolean not null generated always as (record ->> 'state' = 'kept') stored,
    primary key (task_id, number)
);
create index checkpoint_kept on checkpoint (task_id, number) where kept;

create table event (
    job_id text not null references job,
    seq bigint not null,
    at timestamptz not null,
    kind text not null,
    severity text not null check (severity in ('info', 'warning', 'fatal')),
    message text not null,
    task integer,
    host_id text,
    actor text,
    data jsonb not null,
    primary key (job_id, seq)
);
create index event_by_task on event (job_id, task, seq);

create table output_chunk (
    task_id text not null references task,
    stream text not null check (stream in ('stdout', 'stderr')),
    generation integer not null,
    start bigint not null,
    data bytea not null,
    superseded boolean not null default false,
    primary key (task_id, stream, generation, start)
);
create unique index one_current_chunk on output_chunk (task_id, stream, start) where not superseded;
-- Postgres's own compression is slower than a job can print.
alter table output_chunk alter column data set storage external;

create table cooldown (
    instance_type text not null,
    zone text not null,
    market text not null,
    until timestamptz not null,
    cause text not null,
    primary key (instance_type, zone, market)
);

-- What instances of each type have turned out to have. The cloud does not say.
create table known_cpu (
    instance_type text not null,
    features text[] not null,
    primary key (instance_type, features)
);

create table usage_sample (
    -- Without a reference, whose check would lock the task under its host's heartbeat.
    task_id text not null,
    at timestamptz not null,
    generation integer not null,
    cpus float8 not null,
    memory_bytes bigint not null,
    gpu_busy float8,
    gpu_memory_bytes bigint,
    primary key (task_id, at)
);

-- A rate over a stretch of time.
create table charge (
    job_id text not null references job,
    key text not null,
    kind text not null check (kind in ('instance', 'storage', 'baseline')),
    quantity float8 not null,
    usd_per_hour float8,
    began_at timestamptz not null,
    ended_at timestamptz,
    primary key (job_id, key)
);
create index charge_unpriced on charge (job_id) where usd_per_hour is null;
create index charge_by_end on charge (coalesce(ended_at, 'infinity'));

-- A final task's objects in the s3 or shared store, still to be deleted.
create table store_purge (
    id text primary key references task,
    due_at timestamptz default now(),
    lease_until timestamptz not null default '-infinity'
);
