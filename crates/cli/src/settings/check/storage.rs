//! The rules of runs whose target is storage.

use anyhow::{Result, ensure};
use lanebench_engine::Op;

use crate::settings::sides::Scheme;
use crate::settings::{Local, Medium, Paging, Randomize, SegType, Workload, format_size};

/// No device takes less. One that needs more says so once its file is open.
const SECTOR: usize = 512;
const MAX_FILES: usize = 1 << 24;
const MAX_STORAGE: usize = 1 << 60;

/// How many files or volumes the user has named.
pub(in crate::settings) fn named(workload: &Workload, local: &Local) -> usize {
    match workload.medium() {
        Some(Medium::Volumes) => local.nics.names().len(),
        _ => local.files.filenames.len(),
    }
}

pub(super) fn check(workload: &Workload, local: &Local) -> Result<()> {
    effects(workload, local)?;
    let Some(medium) = workload.medium() else { return Ok(()) };
    let nics = !local.nics.names().is_empty();
    for (flag, given) in [
        ("--notify", workload.notify),
        ("--target_seg_type", workload.target_seg_type != SegType::Dram),
        ("--num_target_dev", workload.sides.num_target_dev != 1),
        ("--scheme", workload.sides.scheme != Scheme::Pairwise),
        ("--device_list", nics && medium != Medium::Volumes),
    ] {
        ensure!(!given, "{flag} would have no effect when the target is storage; drop it");
    }
    if medium == Medium::Volumes {
        ensure!(nics, "GUSLI needs its volumes, as a --device_list of ID:TYPE:PATH");
        ensure!(
            workload.op_type == Op::Read || local.files.overwrite,
            "a WRITE would destroy the data on the volumes of --device_list; add --overwrite to \
             allow that, or use --op_type READ"
        );
    }
    let is_even = |paging: &Paging| paging.page_bytes.iter().all(|it| *it == paging.page_bytes[0]);
    ensure!(
        medium != Medium::Objects || workload.paging.as_ref().is_none_or(is_even),
        "a run's objects have one size, but this model's pages differ; use files, or give \
         --block_size and --batch_size in place of --model"
    );
    counts(workload, named(workload, local))?;
    tier(workload, named(workload, local))?;
    direct_io(workload)
}

fn tier(workload: &Workload, named: usize) -> Result<()> {
    let mut workload = workload.clone();
    workload.storage.num_files.get_or_insert(named.max(1));
    if !workload.is_tier() {
        return Ok(());
    }
    let storage = &workload.storage;
    ensure!(
        storage.randomize_location_mode != Randomize::ByteAligned,
        "--storage_size, --read_share and more files than threads move whole chunks; set \
         --randomize_location_mode to blockaligned"
    );
    let flag =
        if storage.storage_size.is_some() { "--storage_size" } else { "--total_buffer_size" };
    let least = workload.least_storage();
    let bytes = workload.storage_asked_for().unwrap_or(least);
    let [shown, most, needed, request] =
        [bytes, MAX_STORAGE, least, workload.request_room()].map(|it| format_size(it as u64));
    ensure!(bytes <= MAX_STORAGE, "the storage would be {shown}; the limit is {most}");
    ensure!(
        least <= bytes,
        "{flag} is {shown}, but a request of {request} for each file, thread and direction needs \
         {needed}; raise it, or lower --num_files, the threads or the sizes"
    );
    Ok(())
}

/// A flag that is accepted and ignored would put a wrong label on the figures.
fn effects(workload: &Workload, local: &Local) -> Result<()> {
    let (medium, storage, files) = (workload.medium(), &workload.storage, &local.files);
    let writes = workload.writes();
    let on_files = (medium == Some(Medium::Files), "a backend for files, such as --backend POSIX");
    let has_offsets = (matches!(medium, Some(Medium::Files | Medium::Volumes)), on_files.1);
    let scratch = (files.filenames.is_empty(), "it without --filenames");
    let own_data = (named(workload, local) > 0, "it with --filenames");
    let shuffled = storage.randomize_location_mode != Randomize::None;
    for (flag, given, (met, needed)) in [
        ("--filepath", files.filepath.is_some(), on_files),
        ("--filenames", !files.filenames.is_empty(), on_files),
        ("--storage_size", storage.storage_size.is_some(), on_files),
        ("--read_share", storage.read_share.is_some(), on_files),
        ("--filepath", files.filepath.is_some(), scratch),
        ("--overwrite", files.overwrite, own_data),
        (
            "--overwrite",
            files.overwrite,
            (writes || workload.check_consistency, "--op_type WRITE or --check_consistency"),
        ),
        ("--num_files", storage.files() != 1, has_offsets),
        ("--storage_enable_direct", storage.storage_enable_direct, has_offsets),
        ("--storage_enable_sync", storage.storage_enable_sync, on_files),
        ("--storage_enable_sync", storage.storage_enable_sync, (writes, "--op_type WRITE")),
        ("--randomize_location_mode", shuffled, has_offsets),
        (
            "--randomize_location_mode_seed",
            storage.randomize_location_mode_seed != 0,
            (shuffled, "--randomize_location_mode"),
        ),
    ] {
        ensure!(!given || met, "{flag} would have no effect; drop it, or use {needed}");
    }
    Ok(())
}

fn counts(workload: &Workload, named: usize) -> Result<()> {
    let files = workload.storage.num_files.unwrap_or(named.max(1));
    ensure!(
        named == 0 || named == files,
        "--num_files is {files}, but {named} are named; drop it, or make them agree"
    );
    ensure!(files <= MAX_FILES, "--num_files is {files}; the limit is {MAX_FILES}");
    let threads = workload.streams();
    ensure!(
        threads.is_multiple_of(files)
            || (files > threads && workload.medium() == Some(Medium::Files)),
        "{threads} threads cannot share {files} files evenly; make --num_threads a multiple of \
         --num_files"
    );
    Ok(())
}

fn direct_io(workload: &Workload) -> Result<()> {
    let storage = &workload.storage;
    workload.check_sector(SECTOR)?;
    ensure!(
        !storage.storage_enable_direct || storage.randomize_location_mode != Randomize::ByteAligned,
        "--storage_enable_direct needs aligned offsets; drop it, or set --randomize_location_mode \
         to blockaligned"
    );
    Ok(())
}

impl Workload {
    /// Fails if it has direct I/O, and blocks that a device with such sectors cannot take.
    pub(crate) fn check_sector(&self, sector: usize) -> Result<()> {
        let (blocks, flag) = match &self.paging {
            Some(paging) => (&paging.page_bytes[..], "--page_size"),
            None => (&[self.sweep.start_block_size][..], "--block_size or --start_block_size"),
        };
        for &block in blocks {
            ensure!(
                !self.storage.storage_enable_direct || block.is_multiple_of(sector),
                "--storage_enable_direct needs blocks that are a multiple of {sector} bytes, not \
                 {}; change {flag}, or drop the flag",
                format_size(block as u64)
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::Settings;

    #[test]
    fn flags_that_cannot_work_together_are_refused() {
        for (flags, expected) in [
            ("--backend IPC --filepath .", "--filepath would have no effect"),
            ("--backend auto --storage_enable_direct", "such as --backend POSIX"),
            ("--filepath . --filenames a", "use it without --filenames"),
            ("--overwrite", "--overwrite would have no effect"),
            ("--storage_enable_sync --op_type READ", "use --op_type WRITE"),
            ("--randomize_location_mode_seed 5", "use --randomize_location_mode"),
            ("--notify", "when the target is storage"),
            ("--target_seg_type VRAM", "when the target is storage"),
            ("--backend IPC --storage_size 1G", "--storage_size would have no effect"),
            ("--backend TCP --read_share 70%", "--read_share would have no effect"),
            ("--read_share 101%", "from 0% to 100%"),
            ("--read_share nan", "from 0% to 100%"),
            ("--read_share 100% --storage_enable_sync", "use --op_type WRITE"),
            ("--read_share 70% --block_size 1M --total_buffer_size 1M", "needs 2 MiB"),
            ("--read_share 0.7 --block_size 1M --storage_size 1M", "needs 2 MiB"),
            ("--storage_size 1G --block_size 1M --num_files 1025", "needs 1025 MiB"),
            ("--storage_size 1G --randomize_location_mode bytealigned", "whole chunks"),
            ("--storage_size 2EiB", "the limit is 1 EiB"),
            ("--num_files 99999999", "the limit is"),
            ("--num_files 0", "cannot share 0 files"),
            ("--filenames a,b --num_threads 3", "3 threads cannot share 2 files"),
            ("--filenames a,b --num_threads 4 --num_files 4", "but 2 are named"),
            ("--storage_enable_direct --block_size 1000", "a multiple of 512 bytes"),
            ("--storage_enable_direct --randomize_location_mode bytealigned", "aligned offsets"),
            ("--posix_kernel_queue_size 0", "from 1 to 32768"),
            ("--posix_kernel_queue_size 32769", "from 1 to 32768"),
            ("--posix_api_type POSIXAIO", "--worker_type nixl"),
            ("--worker_type nixl --backend GUSLI --device_list 1:F:a", "add --overwrite"),
        ] {
            let message = Settings::parse(&format!("--backend POSIX {flags}")).expect_err(flags);
            assert!(message.to_string().contains(expected), "{flags}: {message}");
        }
    }

    #[test]
    fn direct_blocks_must_be_whole_sectors_of_the_device() {
        let check = |flags: &str| {
            Settings::from_flags(&format!("--backend POSIX {flags}")).workload.check_sector(4096)
        };
        let refusal = check("--storage_enable_direct --start_block_size 512").unwrap_err();
        assert!(refusal.to_string().contains("multiple of 4096 bytes, not 512 B"), "{refusal}");
        assert!(check("--storage_enable_direct").and(check("--block_size 512")).is_ok());
    }

    #[test]
    fn a_drawn_seed_reaches_the_rank() {
        let sent = Settings::from_flags("--backend POSIX --randomize_location_mode blockaligned");
        assert_ne!(sent.workload.storage.randomize_location_mode_seed, 0);
        let received = serde_json::from_value(serde_json::to_value(&sent).unwrap());
        assert_eq!(sent, received.unwrap());
    }
}
