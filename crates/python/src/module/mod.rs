//! What Python sees. python/lanebench/_core.pyi has the types.

mod agent;
mod arguments;
mod calls;
mod handles;
mod tensors;

use pyo3::prelude::*;

#[pymodule(name = "_core")]
fn core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    calls::watch_for_forks();
    module.add_class::<agent::Agent>()?;
    module.add_class::<handles::List>()?;
    module.add_class::<handles::Route>()?;
    module.add_class::<handles::Telemetry>()?;
    module.add_class::<handles::Transfer>()?;
    module.add_function(wrap_pyfunction!(tensors::address_of, module)?)?;
    module.add_function(wrap_pyfunction!(tensors::read_dlpack, module)?)
}
