//! Tests of the program as users run it. They are one executable, so that it is linked only once.

mod support;

mod beside;
mod cuda;
mod devices;
mod faults;
mod leftovers;
mod libfabric;
mod load;
mod regions;
mod run;
mod tcp;

mod level_zero;
mod neuron;
mod rocm;
mod staging;
mod vendor;

mod p2p;

mod compare;
mod html;
mod model;
mod strict;
mod survey;

mod storage;

mod check;
mod cluster;
mod tier;
mod ucx;

mod nixl;
mod nixl_storage;
mod nixlbench;
mod nvshmem;

mod completions;
mod layout;
mod manual;
mod released;
mod version;
