use crate::settings::Settings;

fn nixl(flags: &str) -> Settings {
    Settings::from_flags(&format!("--worker_type nixl {flags}"))
}

fn parameters(settings: &Settings) -> String {
    let parameters = settings.plugin_parameters(2).unwrap();
    Vec::from_iter(parameters.iter().map(|(key, value)| format!("{key}={value}"))).join(" ")
}

#[test]
fn each_plugin_gets_its_flags_as_parameters() {
    for (flags, expected) in [
        ("", "num_threads=0 num_workers=3"),
        (
            "--backend ucx --progress_threads 4 --device_list mlx5_0,mlx5_1",
            "device_list=mlx5_0, mlx5_1 num_threads=4 num_workers=7",
        ),
        (
            "--backend_param num_workers=9 --backend_param engine_config=A=1,B=2",
            "engine_config=A=1,B=2 num_threads=0 num_workers=9",
        ),
        ("--backend LIBFABRIC --progress_threads 2", "num_threads=2"),
        ("--backend GPUNETIO", "gpu_devices=0 network_devices=all"),
        (
            "--backend GPUNETIO --gpunetio_device_list 1,2 --gpunetio_oob_list lo --device_list a,b",
            "gpu_devices=1,2 network_devices=a oob_interface=lo",
        ),
        ("--backend Mooncake", ""),
        ("--backend UCCL", "in_python=0"),
        ("--backend Custom --backend_param a=", "a="),
        (
            "--backend POSIX",
            "ios_pool_size=65536 kernel_queue_size=256 use_aio=true use_posix_aio=false \
             use_uring=false",
        ),
        (
            "--backend POSIX --posix_api_type uring --posix_ios_pool_size 7 \
             --posix_kernel_queue_size 8",
            "ios_pool_size=7 kernel_queue_size=8 use_aio=false use_posix_aio=false use_uring=true",
        ),
        (
            "--backend POSIX --posix_api_type POSIXAIO",
            "ios_pool_size=65536 kernel_queue_size=256 use_aio=false use_posix_aio=true \
             use_uring=false",
        ),
        ("--backend GDS", "batch_limit=128 batch_pool_size=32"),
        (
            "--backend GDS --gds_batch_pool_size 1 --gds_batch_limit 2",
            "batch_limit=2 batch_pool_size=1",
        ),
        ("--backend GDS_MT --gds_mt_num_threads 3", "thread_count=3"),
        ("--backend HF3FS --hf3fs_iopool_size 5", "iopool_size=5"),
        (
            "--backend OBJ --obj_crt_min_limit 1K",
            "crtMinLimit=1024 region=eu-central-1 req_checksum=supported scheme=http \
             use_virtual_addressing=false",
        ),
        (
            "--backend OBJ --obj_access_key a --obj_secret_key=-b --obj_session_token c \
             --obj_bucket_name d --obj_scheme HTTPS --obj_region e --obj_use_virtual_addressing \
             --obj_endpoint_override f --obj_ca_bundle g --obj_req_checksum required \
             --obj_accelerated_enable --obj_accelerated_type h",
            "accelerated=true access_key=a bucket=d ca_bundle=g endpoint_override=f region=e \
             req_checksum=required scheme=https secret_key=-b session_token=c type=h \
             use_virtual_addressing=true",
        ),
        (
            "--backend AZURE_BLOB --azure_blob_account_url a --azure_blob_container_name b \
             --azure_blob_connection_string c=d;e",
            "account_url=a connection_string=c=d;e container_name=b",
        ),
        ("--backend INFINIA --infinia_config_file a", "config_file=a"),
        (
            "--backend GUSLI --device_list 11:F:a.bin,7:N:t:1 --gusli_device_security sec=0x7 \
             --num_threads 2 --overwrite",
            "client_name=NIXLBench config_file=# Config file\nversion=1\n11 F W D a.bin sec=0x7\n\
             7 N W D t:1 sec=0x3\n max_num_simultaneous_requests=32 try_use_uring=false",
        ),
        (
            "--backend GUSLI --gusli_config_file a --gusli_client_name b --gusli_try_use_uring \
             --gusli_max_simultaneous_requests 4 --device_list 1:F:a --op_type READ",
            "client_name=b config_file=a max_num_simultaneous_requests=4 try_use_uring=true",
        ),
    ] {
        assert_eq!(parameters(&nixl(flags)), expected, "{flags}");
    }
}

#[test]
fn a_plugins_name_ignores_case_if_it_is_known() {
    for (given, used) in [("auto", "UCX"), ("MOONCAKE", "Mooncake"), ("myOwn", "myOwn")] {
        assert_eq!(nixl(&format!("--backend {given}")).workload.transport.plugin(), Some(used));
    }
}

#[test]
fn secrets_cross_to_a_rank_without_being_written() {
    for flags in [
        "--backend OBJ --obj_access_key s3cr3t --obj_secret_key s3cr3t --obj_session_token s3cr3t",
        "--backend AZURE_BLOB --azure_blob_connection_string s3cr3t --azure_blob_account_url s3cr3t",
        "--backend_param sse_customer_Key=s3cr3t --backend_param password=s3cr3t",
        "--backend OBJ --obj_endpoint_override http://me:s3cr3t@host",
        "--backend_param pwd=s3cr3t --backend_param db.Pass=s3cr3t --backend_param sas=s3cr3t",
        "--backend_param options=user=me;pwd=s3cr3t --backend_param at=me:s3cr3t@host",
        "--backend_param url=https://host/a?sig=s3cr3t",
    ] {
        let sent = nixl(flags);
        let json = serde_json::to_string(&sent).unwrap();
        assert!(!format!("{json} {sent:?}").contains("s3cr3t"), "{json} {sent:?}");
        let received: Settings = serde_json::from_str(&json).unwrap();
        assert_eq!(
            parameters(&received).matches("s3cr3t").count(),
            flags.matches("s3cr3t").count()
        );
    }
}

#[test]
fn a_server_with_flags_for_one_plugin_serves_other_workers_and_plugins() {
    let server =
        nixl("--backend GPUNETIO --gpunetio_device_list 1 --backend_param a=b --nixl_library c")
            .local;
    for (client, expected) in [
        ("", ""),
        ("--worker_type nixl --backend UCCL", "a=b in_python=0"),
        ("--worker_type nixl --backend GPUNETIO", "a=b gpu_devices=1 network_devices=all"),
    ] {
        let served =
            Settings::of_server(Settings::from_flags(client).workload, server.clone(), &[]);
        assert_eq!(parameters(&served.unwrap()), expected);
    }
    let on_files = Settings::from_flags("--backend POSIX").workload;
    let refusal = Settings::of_server(on_files, server, &[]).unwrap_err();
    assert!(refusal.to_string().contains("never storage"), "{refusal}");
}

#[test]
fn a_server_keeps_the_flags_of_each_clients_backend() {
    let [tcp, fabric] = ["--tcp_connections 2", "--libfabric_provider shm"];
    let both = format!("{tcp} {fabric}");
    let local = |flags| Settings::from_flags(flags).local;
    for (client, kept) in [
        ("", &*both),
        ("--backend TCP", tcp),
        ("--backend LIBFABRIC", fabric),
        ("--backend IPC", ""),
        ("--worker_type nixl", ""),
    ] {
        let served = Settings::of_server(Settings::from_flags(client).workload, local(&both), &[]);
        assert_eq!(served.unwrap().local, local(kept), "{client}");
    }
}

#[test]
fn what_a_worker_cannot_do_is_refused() {
    let vram = "--initiator_seg_type VRAM --target_seg_type VRAM";
    let [nixl, nvshmem] = ["--worker_type nixl".into(), format!("--worker_type nvshmem {vram}")];
    let gusli = format!("{nixl} --backend GUSLI --device_list 1:F:a --overwrite");
    for (worker, flags, expected) in [
        ("", "--backend GDS", "set --worker_type to nixl"),
        ("", "--enable_pt", "--enable_pt would have no effect"),
        ("", "--nixl_library a", "--nixl_library would have no effect"),
        ("", "--backend_param a=b", "--backend_param would have no effect"),
        ("", "--backend IPC --tcp_connections 2", "--tcp_connections would have no effect"),
        ("", "--backend TCP --libfabric_provider shm", "--backend LIBFABRIC"),
        (&nixl, "--tcp_connections 2", "--tcp_connections would have no effect"),
        (&nixl, "--backend LIBFABRIC --libfabric_provider shm", "use --worker_type native"),
        (&nixl, "--backend OBJ --obj_access_key --obj_secret_key s3cr3t", "a value is required"),
        (&nixl, "--backend ../UCX", "expected a name"),
        (&nixl, "--obj_secret_key s3cr3t", "--worker_type nixl --backend OBJ"),
        (&nixl, "--backend_param a=b --backend_param key:s3cr3t==", "number 2 is not KEY=VALUE"),
        (&nixl, "--backend UCCL --progress_threads 1", "no effect"),
        (&nixl, "--progress_threads 1025", "from 0 to 1024"),
        (&nixl, "--backend LIBFABRIC --device_list a", "no effect"),
        (&nixl, "--target_seg_type VRAM --staging always", "use --worker_type native"),
        (&nixl, "--target_seg_type VRAM --gpu_copy kernel", "use --worker_type native"),
        (&nixl, "--backend OBJ --obj_crt_min_limit 1 --obj_accelerated_enable", "drop one"),
        (&nixl, "--backend OBJ --obj_accelerated_type a", "add --obj_accelerated_enable"),
        (&nixl, "--backend GUSLI", "GUSLI needs"),
        (&nixl, "--backend GUSLI --device_list 1:X:a --overwrite", "has \"1:X:a\""),
        (&gusli, "--gusli_device_byte_offsets x", "--gusli_device_byte_offsets has \"x\""),
        (&gusli, "--gusli_device_byte_offsets 15EiB", "beyond any device"),
        (&nixl, "--backend GDS --gds_batch_limit 2147483648", "from 0 to 2147483647"),
        (&nvshmem, "--target_seg_type DRAM", "GPU memory only"),
        (&nvshmem, "--vram_provider rocm", "CUDA alone"),
        (&nvshmem, "--target_gpus level-zero:0", "for level-zero use --worker_type native"),
        (&nvshmem, "--notify", "--notify would have no effect"),
        (&nvshmem, "--backend IPC", "--backend would have no effect"),
    ] {
        let message = Settings::parse(&format!("{worker} {flags}")).expect_err(flags).to_string();
        assert!(message.contains(expected) && !message.contains("s3cr3t"), "{flags}: {message}");
    }
}
