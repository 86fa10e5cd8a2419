//! The agent, which the Python package wraps as `nixl_agent`.

use std::sync::Arc;
use std::time::Duration;

use lanebench_engine::Op;
use pyo3::prelude::*;

use super::arguments::{Message, Table, indices, op};
use super::calls::Guarded;
use super::handles::{List, Route, Transfer};
use crate::agent::{self, NewRoute, Notification, Owner, Settings, Sort, TransferHandle};

#[pyclass(frozen, module = "lanebench._core")]
pub(super) struct Agent {
    agent: Guarded<Arc<agent::Agent>>,
    /// Is told a peer, a sort of transfer and its route, the first time that they meet.
    on_route: Py<PyAny>,
}

#[pymethods]
impl Agent {
    #[new]
    #[pyo3(signature = (name, *, interface, backend, nics, timeout, telemetry, on_route))]
    fn new(
        name: &str,
        interface: Option<String>,
        backend: Option<String>,
        nics: Vec<String>,
        timeout: Duration,
        telemetry: bool,
        on_route: Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let settings = Settings { interface, backend, nics, timeout, telemetry };
        let agent = on_route.py().detach(|| agent::Agent::new(name, settings))?;
        Ok(Self { agent: Guarded::new(Arc::new(agent)), on_route: on_route.unbind() })
    }

    fn address(&self) -> PyResult<Option<String>> {
        Ok(self.agent.get()?.address.map(|address| address.to_string()))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.agent.clean_up(py, |agent| {
            agent.close();
            Ok(())
        })
    }

    fn register(&self, py: Python<'_>, table: Table, owners: Vec<Py<PyAny>>) -> PyResult<()> {
        // Dropped without the GIL, an owner is let go during a later call.
        let owners = owners.into_iter().map(|owner| Arc::new(owner) as Owner);
        let list = table.extents().into_iter().zip(owners).collect();
        self.agent.call(py, |agent| agent.register(list))
    }

    fn deregister(&self, py: Python<'_>, table: Table) -> PyResult<()> {
        self.agent.clean_up(py, |agent| agent.deregister(&table.extents()))
    }

    fn metadata(&self, py: Python<'_>, only: Option<Table>) -> PyResult<Vec<u8>> {
        self.agent.call(py, |agent| agent.metadata(only.as_ref().map(Table::extents).as_deref()))
    }

    fn add_peer(&self, py: Python<'_>, metadata: &[u8]) -> PyResult<String> {
        self.agent.call(py, |agent| agent.add_peer(metadata))
    }

    fn remove_peer(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.agent.clean_up(py, |agent| agent.remove_peer(name))
    }

    fn knows(&self, py: Python<'_>, name: &str, table: Option<Table>) -> PyResult<bool> {
        let extents = table.as_ref().map(Table::extents).unwrap_or_default();
        self.agent.call(py, |agent| Ok(agent.knows(name, &extents)))
    }

    fn prepare(
        &self,
        py: Python<'_>,
        peer: Option<&str>,
        table: Table,
        strided: bool,
    ) -> PyResult<List> {
        let list = self.agent.call(py, |agent| agent.list(peer, &table.rows(strided)))?;
        Ok(List(Guarded::new(list)))
    }

    fn pages(
        &self,
        write: bool,
        local: &List,
        local_indices: &Bound<'_, PyAny>,
        remote: &List,
        remote_indices: &Bound<'_, PyAny>,
        notification: Message,
    ) -> PyResult<Transfer> {
        let (py, notification) = (local_indices.py(), notification.bytes());
        let (ours, theirs) = (indices(local_indices)?, indices(remote_indices)?);
        let (local, remote) = ((local.0.get()?, &*ours), (remote.0.get()?, &*theirs));
        let made = self.agent.call(py, |it| it.pages(op(write), local, remote, notification))?;
        self.announced(py, made)
    }

    fn blocks(
        &self,
        py: Python<'_>,
        write: bool,
        local: Table,
        peer: &str,
        remote: Table,
        notification: Message,
    ) -> PyResult<Transfer> {
        let notification = notification.bytes();
        let made = self.agent.call(py, |agent| {
            agent.blocks(op(write), &local.extents(), (peer, &remote.extents()), notification)
        })?;
        self.announced(py, made)
    }

    fn notify(&self, py: Python<'_>, peer: &str, notification: Message) -> PyResult<()> {
        let payload = notification.bytes();
        self.agent.call(py, |agent| agent.notify(peer, payload))
    }

    fn receive(&self, py: Python<'_>) -> PyResult<Vec<Notification>> {
        self.agent.call(py, |agent| agent.receive())
    }

    fn routes(&self, py: Python<'_>) -> PyResult<Vec<(String, String, Route)>> {
        let routes = self.agent.call(py, |agent| Ok(agent.routes()))?.into_iter();
        Ok(routes.map(|(peer, sort, route)| (peer, describe(sort), route.into())).collect())
    }
}

impl Agent {
    fn announced(&self, py: Python<'_>, made: (TransferHandle, NewRoute)) -> PyResult<Transfer> {
        let (handle, route) = made;
        let news = route.map(|(sort, it)| (py.detach(|| handle.peer()), describe(sort), it));
        let transfer = Transfer::new(handle);
        if let Some((peer, sort, route)) = news {
            self.on_route.call1(py, (peer, sort, Route::from(route)))?;
        }
        Ok(transfer)
    }
}

fn describe((op, local, remote): Sort) -> String {
    let [local, remote] = [local, remote].map(|kind| format!("{kind:?}").to_uppercase());
    match op {
        Op::Write => format!("WRITE {local} to {remote}"),
        Op::Read => format!("READ {remote} to {local}"),
    }
}
