use lanebench_test_drivers::{check_header, libfabric, prerequisite};

use super::sys;

/// Debian's headers are of 1.17, so what came later is given here as 2.6 declares it.
const PRELUDE: &str = "
    #include <rdma/fabric.h>
    #include <rdma/fi_cm.h>
    #include <rdma/fi_rma.h>
    #ifndef FI_MR_DMABUF
    struct fi_mr_dmabuf { int fd; uint64_t offset; size_t len; void *base_addr; };
    #define FI_MR_DMABUF (1ULL << 40)
    #define FI_OPT_CUDA_API_PERMITTED 10
    #endif";

/// Appended after 1.17. They are only ever zero, or room for the library.
const LATER_FIELDS: [(&str, &str); 5] = [
    ("fi_mr_attr", "hmem_data"),
    ("fi_mr_attr", "page_size"),
    ("fi_mr_attr", "base_mr"),
    ("fi_mr_attr", "sub_mr_cnt"),
    ("fi_cq_err_entry", "src_addr"),
];

fn facts(has_later_fields: bool) -> Vec<(String, i64)> {
    let mut facts: Vec<_> =
        sys::CONSTANTS.iter().map(|&(name, it)| (name.to_owned(), it)).collect();
    facts.push(("FI_VERSION(1, 20)".into(), sys::version(1, 20).into()));
    for &(name, field, offset, size) in sys::FIELDS {
        if !has_later_fields && LATER_FIELDS.contains(&(name, field)) {
            continue;
        }
        let field = field.trim_start_matches("r#");
        facts.push((format!("offsetof(struct {name}, {field})"), offset as i64));
        facts.push((format!("sizeof(((struct {name} *)0)->{field})"), size as i64));
    }
    facts
}

#[test]
fn constants_and_layouts_match_debians_headers() {
    if prerequisite::file("/usr/include/rdma/fabric.h").is_some() {
        check_header("/usr/include".as_ref(), PRELUDE, &facts(false));
    }
}

/// conda-forge's package has no headers.
#[test]
fn constants_and_layouts_match_the_headers_of_version_2() {
    if let Some(directory) = libfabric::device_enabled() {
        check_header(&directory.join("../include"), PRELUDE, &facts(true));
    }
}
