//! NIXL's storage plugins: POSIX and OBJ from the wheel, and the others on the recording stand-in.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use lanebench_test_drivers::{Emulation, NixlConfig, prerequisite, this_test};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::storage::Disk;
use crate::support::{Ended, SMALL};
use crate::tier::TIER;

const ISOLATED: &str = "LANEBENCH_TEST_LOOPBACK_ONLY";
const KEYS: [&str; 2] = ["s3cr3t-access", "s3cr3t-key"];

fn run(disk: &Disk, flags: &str) -> Command {
    let mut command = disk.command(&format!("--worker_type nixl {SMALL} --json - {flags}"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

#[test]
fn the_real_posix_plugin_gives_verified_rows() {
    let Some(wheel) = prerequisite::file("nixl") else { return };
    let disk = Disk::new();
    for flags in [
        "--storage_enable_direct --num_threads 2 --num_files 2 --pipeline_depth 4",
        "--posix_api_type URING --batch_size 4 --layout scattered --prepared_xfer",
        "--posix_api_type POSIXAIO --randomize_location_mode bytealigned --recreate_xfer",
    ] {
        if flags.contains("URING") && !prerequisite::has_io_uring() {
            continue;
        }
        for op in ["WRITE", "READ"] {
            let mut command = run(&disk, &format!("--op_type {op} {flags}"));
            let row = Ended::of(command.env("PYTHONPATH", &wheel)).verified_row();
            assert_eq!(row["route"]["name"], "nixl-posix");
        }
    }
    for files in ["1", "9 --prepared_xfer"] {
        let flags = format!("{TIER} --read_share 70% --pipeline_depth 2 --num_files {files}");
        Ended::of(run(&disk, &flags).env("PYTHONPATH", &wheel)).verified_row();
    }
    assert!(disk.is_empty());
}

#[test]
fn more_blocks_than_the_posix_plugin_can_hold_are_named_as_the_cause() {
    let Some(wheel) = prerequisite::file("nixl") else { return };
    for (flags, size) in [
        ("--batch_size 65537 --block_size 1", "65536 blocks"),
        (
            "--batch_size 60 --pipeline_depth 8 --block_size 64 --posix_ios_pool_size 100",
            "100 blocks",
        ),
    ] {
        let disk = Disk::new();
        let mut command = run(&disk, &format!("--layout scattered {flags}"));
        Ended::of(command.env("PYTHONPATH", &wheel)).failed(1, &[size, "threads x depth x batch"]);
    }
}

#[test]
fn each_plugin_gets_its_kind_of_storage() {
    let volumes = "GUSLI --device_list 11:F:a,7:K:b --num_threads 2 --overwrite";
    for (plugin, remote) in [
        ("GDS", "FILE"),
        ("GDS_MT", "FILE"),
        ("HF3FS", "FILE"),
        (volumes, "BLOCK 7"),
        ("AZURE_BLOB", "OBJECT 62"),
        ("INFINIA", "OBJECT 62"),
    ] {
        let (disk, drivers) = (Disk::new(), Emulation::new().nixl(NixlConfig::default()).install());
        let mut command = run(&disk, &format!("--batch_size 2 --backend {plugin}"));
        // The stand-in moves nothing, which reading back must show.
        let ended = Ended::of(drivers.apply(&mut command)).failed(1, &["never written"]);
        let (calls, wanted) =
            (drivers.nixl_calls(), format!("request WRITE local 2 x DRAM 0 remote 2 x {remote}"));
        assert!(calls.iter().any(|call| call.starts_with(&wanted)), "{plugin}: {calls:#?}");
        let lists_objects = ended.stderr.contains("remove the objects lanebench-");
        assert_eq!(lists_objects, remote.starts_with("OBJECT"), "{}", ended.stderr);
        assert!(disk.is_empty());
    }
}

#[test]
fn the_real_obj_plugin_is_verified_and_its_objects_are_removed() {
    let Some((wheel, weed)) =
        prerequisite::file("nixl").zip(prerequisite::file("seaweedfs/bin/weed"))
    else {
        return;
    };
    if env::var_os(ISOLATED).is_none() {
        return rerun_with_only_loopback();
    }
    let (server, disk, [access, secret]) = (Server::start(&weed), Disk::new(), KEYS);
    let plain = format!("http://127.0.0.1:{}", server.port + Server::S3);
    let encrypted = format!(
        "https://127.0.0.1:{} --obj_scheme https --obj_ca_bundle {}",
        server.port + Server::S3_WITH_TLS,
        server.directory.path().join("cert.pem").display()
    );
    let run = |endpoint: &str, flags: &str| {
        let flags = format!(
            "--backend OBJ --obj_endpoint_override {endpoint} --obj_bucket_name bench \
             --obj_access_key {access} --obj_secret_key {secret} --obj_req_checksum required \
             --total_buffer_size 64K {flags}"
        );
        let ended = Ended::of(run(&disk, &flags).env("PYTHONPATH", &wheel));
        assert!(!format!("{ended:?}").contains("s3cr3t"), "{ended:#?}");
        ended
    };
    for (endpoint, op) in [(&plain, "WRITE"), (&encrypted, "READ")] {
        let flags = format!("--op_type {op} --num_threads 2 --pipeline_depth 2 --max_batch_size 2");
        let ended = run(endpoint, &format!("{flags} --start_block_size 4K --max_block_size 8K"));
        assert!(!ended.stderr.contains("yourself"), "{}", ended.stderr);
        assert_eq!(ended.verified_rows().len(), 4);
        assert_eq!(server.objects(), Value::Null);
    }
    run(&plain, "--obj_secret_key s3cr3t-wrong").failed(1, &["check its address and keys", "403"]);
    // Without the bundle, neither NIXL nor the removal may trust the server.
    let (untrusted, _) = encrypted.split_once(" --obj_ca_bundle").unwrap();
    let mut command =
        self::run(&disk, &format!("--backend OBJ --obj_endpoint_override {untrusted}"));
    command.args([
        "--obj_bucket_name",
        "bench",
        "--obj_access_key",
        access,
        "--obj_secret_key",
        secret,
    ]);
    command.env("PYTHONPATH", &wheel).env("AWS_MAX_ATTEMPTS", "1");
    Ended::of(&mut command).failed(1, &["yourself", "certificate"]);
}

/// Runs the calling test again, where nothing but its own servers can be reached.
fn rerun_with_only_loopback() {
    let isolated = || {
        let mut command = Command::new("unshare");
        let script = "PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec \"$@\"";
        command.args(["--map-root-user", "--net", "sh", "-c", script, "sh"]).env(ISOLATED, "1");
        command
    };
    let allowed = isolated().arg("true").status().ok().filter(|status| status.success());
    if prerequisite::require("ip, and user namespaces", allowed).is_some() {
        let test = this_test();
        let ended = Ended::of(isolated().arg(test.get_program()).args(test.get_args())).succeeded();
        assert!(ended.stdout.contains("1 passed"), "{ended:#?}");
    }
}

/// SeaweedFS, with an empty bucket.
struct Server {
    process: Child,
    /// The first of its ports. They also name its sockets in /tmp, so no two servers may share them.
    port: u32,
    directory: TempDir,
}

impl Server {
    const FILER: u32 = 2;
    const S3: u32 = 3;
    const S3_WITH_TLS: u32 = 4;

    fn start(weed: &Path) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), 10_000 + std::process::id() % 2000 * 5);
        let keys = json!({"accessKey": KEYS[0], "secretKey": KEYS[1]});
        let users =
            json!({"identities": [{"name": "a", "credentials": [keys], "actions": ["Admin"]}]});
        fs::write(directory.path().join("s3.json"), users.to_string()).unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=s3 \
                       -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
        Ended::of(Command::new("openssl").args(request.split(' ')).current_dir(&directory))
            .succeeded();
        let flags = "server -dir=. -ip=127.0.0.1 -s3 -s3.config=s3.json -s3.port.iceberg=0 \
                     -s3.cert.file=cert.pem -s3.key.file=key.pem \
                     -master.electionTimeout=1s -master.volumeSizeLimitMB=64 -volume.minFreeSpace=0";
        let ports = ["master", "volume", "filer", "s3"].into_iter().zip(port..);
        let mut command = Command::new(weed);
        command.args(flags.split(' ')).args(ports.map(|(part, at)| format!("-{part}.port={at}")));
        command.arg(format!("-s3.port.https={}", port + Self::S3_WITH_TLS));
        command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").current_dir(&directory);
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server = Self { process, port, directory };

        let deadline = Instant::now() + Duration::from_secs(120);
        while TcpStream::connect(format!("127.0.0.1:{}", port + Self::S3)).is_err() {
            assert!(Instant::now() < deadline, "SeaweedFS did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        Self::client().post(server.bucket()).send_empty().unwrap();
        // Once it has a volume, a new master holds back writes for the rest of its first 15 s. The S3
        // client would give up on one and repeat it, and the first could land after the removal. A
        // second volume is made only when that time is over.
        let grow = format!("http://127.0.0.1:{port}/vol/grow?collection=bench&count=2");
        Self::client().get(grow).call().unwrap();
        server
    }

    fn client() -> ureq::Agent {
        let timeout = Some(Duration::from_secs(60));
        ureq::Agent::config_builder().proxy(None).timeout_global(timeout).build().into()
    }

    fn bucket(&self) -> String {
        format!("http://127.0.0.1:{}/buckets/bench/", self.port + Self::FILER)
    }

    /// Null if there is none.
    fn objects(&self) -> Value {
        let listing = Self::client().get(self.bucket()).header("Accept", "application/json").call();
        let listing: Value =
            serde_json::from_reader(listing.unwrap().into_body().as_reader()).unwrap();
        listing.get("Entries").unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
        for (part, port) in ["master", "volume", "filer", "s3"].into_iter().zip(self.port..) {
            for name in [format!("{port}"), format!("grpc-{}", port + 10_000)] {
                let _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-{name}.sock"));
            }
        }
    }
}
