//! Answers in the local cloud's place, and launches simulated agents.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use afloat_cloud::{CloudInstance, Launch, NewInstance, Progress};
use afloat_cloud_local::{API_SOCKET, Call};
use afloat_model::{host::EndCause, ids::HostId, local::LocalResources};
use axum::{Json, Router, extract::State, routing::post};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::UnixListener, task::JoinHandle};

use super::agent::{Agent, Store};

struct Instance {
    agent: Arc<Agent>,
    power: JoinHandle<()>,
    launched_at: Instant,
    reclaim_at: Option<Instant>,
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.power.abort();
    }
}

pub struct Cloud {
    opcenter: String,
    store: Store,
    instances: Mutex<BTreeMap<String, Instance>>,
}

impl Cloud {
    /// Call within a runtime.
    pub fn start(folder: &Path, opcenter: String) -> std::io::Result<Arc<Self>> {
        let cloud = Arc::new(Self { opcenter, store: Store::default(), instances: Mutex::default() });
        let answer = async |State(cloud): State<Arc<Self>>, Json(call)| Json(json!({"Ok": cloud.answer(call)}));
        let routes = Router::new().route("/", post(answer)).with_state(cloud.clone());
        tokio::spawn(axum::serve(UnixListener::bind(folder.join(API_SOCKET))?, routes).into_future());
        Ok(cloud)
    }

    fn answer(&self, call: Call) -> Value {
        let mut instances = self.instances.lock();
        match call {
            Call::Launch { request, .. } => {
                let (id, pool) = (request.host_id.to_string(), request.pools().remove(0));
                instances.entry(id.clone()).or_insert_with(|| {
                    let agent = Arc::new(Agent::new(self.store.clone()));
                    let power = tokio::spawn(agent.clone().run(self.opcenter.clone(), request));
                    Instance { agent, power, launched_at: Instant::now(), reclaim_at: None }
                });
                json!(Launch { instance: Some(NewInstance { id, pool }), shortages: Vec::new() })
            }
            Call::Terminate { instance } => {
                instances.remove(&instance);
                json!(Progress::Done(EndCause::Terminated))
            }
            Call::Instances { .. } => {
                instances.retain(|_, instance| instance.reclaim_at.is_none_or(|at| Instant::now() < at));
                let listed = |id: &String| CloudInstance { id: id.clone(), host_id: HostId(id.clone()), ended: None };
                json!(instances.keys().map(listed).collect::<Vec<_>>())
            }
            Call::Volumes { .. } | Call::Snapshots { .. } => json!([]),
            Call::Resources => json!(LocalResources::default()),
            _ => Value::Null,
        }
    }

    pub fn size(&self) -> usize {
        self.instances.lock().len()
    }

    pub fn reclaim(&self, hosts: usize, notice: Duration) {
        for instance in self.instances.lock().values_mut().take(hosts) {
            instance.reclaim_at = Some(Instant::now() + notice);
            instance.agent.give_notice(notice);
        }
    }

    /// The seconds from then to each later launch, in order.
    pub fn launches_since(&self, then: Instant) -> Vec<f64> {
        let after = |instance: &Instance| Some(instance.launched_at.checked_duration_since(then)?.as_secs_f64());
        let mut seconds: Vec<f64> = self.instances.lock().values().filter_map(after).collect();
        seconds.sort_by(f64::total_cmp);
        seconds
    }
}
