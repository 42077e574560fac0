//! The commands, and the daemon's coming and going.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use crate::fabric::{Fabric, succeed, text};
use crate::support::{MOMENT, eventually};

fn complaint(command: &mut Command) -> (Option<i32>, String) {
    let output = command.output().unwrap();
    (output.status.code(), text(&output.stderr))
}

fn shell(fabric: &Fabric, script: &str) -> Command {
    let mut command = fabric.command("bash");
    command.args(["-ec", script]);
    command
}

#[test]
fn run_becomes_the_program() {
    let fabric = Fabric::new();
    let pids = succeed(&mut shell(&fabric, "echo $$; exec ./softhca run sh -c 'echo $$'"));
    assert_eq!(pids.lines().next(), pids.lines().last());
    assert_eq!(complaint(fabric.run("sh -c").arg("exit 7")), (Some(7), String::new()));
    assert_eq!(
        fabric.run("sh -c").arg("kill -PIPE $$").status().unwrap().signal(),
        Some(libc::SIGPIPE)
    );
    assert_eq!(
        succeed(&mut fabric.softhca(&["run", "echo", "--json", "-h", "--"])),
        "--json -h --\n"
    );
    let (code, message) = complaint(&mut fabric.run("no-such-program"));
    assert!(
        code == Some(127)
            && message.starts_with("softhca: cannot run \"no-such-program\": No such file"),
        "{message}"
    );
    assert_eq!(complaint(&mut fabric.run("/etc/passwd")).0, Some(126));
}

#[test]
fn the_daemon_holds_none_of_the_programs_descriptors() {
    let fabric = Fabric::new();
    succeed(&mut shell(&fabric, "./softhca up 7>&1 2>&1 | cat"));
    assert_eq!(fabric.status()["stays"], true);
}

#[test]
fn the_daemon_stays_for_a_running_program_and_then_leaves() {
    let fabric = Fabric::new();
    assert_eq!(fabric.status()["running"], false);
    assert!(
        succeed(fabric.run("sh -c").arg("sleep 3; ./softhca status")).contains("leaves when idle")
    );
    eventually(|| !fabric.path("fabric/run/socket").exists());
}

#[test]
fn an_idle_daemon_never_wakes() {
    let fabric = Fabric::new();
    succeed(&mut fabric.softhca(&["up"]));
    succeed(&mut fabric.run("ibv_devinfo"));
    let status = format!("/proc/{}/status", fabric.status()["pid"]);
    let switches = || {
        fs::read_to_string(&status)
            .unwrap()
            .lines()
            .filter(|line| line.contains("ctxt_switches"))
            .collect::<String>()
    };
    std::thread::sleep(5 * MOMENT);
    let before = switches();
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_eq!(switches(), before);
}

#[test]
fn up_and_down_can_be_repeated() {
    let fabric = Fabric::new();
    for (command, is_running) in [
        ("down", false),
        ("up", true),
        ("up", true),
        ("down", false),
        ("down", false),
        ("up", true),
    ] {
        succeed(&mut fabric.softhca(&[command]));
        assert_eq!(fabric.status()["running"], is_running);
    }
    let (code, message) = complaint(&mut fabric.softhca(&["up", "--foreground"]));
    assert!(code == Some(1) && message.contains("a daemon already serves"), "{message}");
}

#[test]
fn a_foreground_daemon_ends_on_down_or_sigterm() {
    let fabric = Fabric::new();
    for ending in ["./softhca down", "kill $!"] {
        let script = format!(
            "./softhca up --foreground & until ./softhca status | grep -q \"pid $!\"; do :; done; ./softhca run ibv_devices; {ending}; wait $!"
        );
        assert!(succeed(&mut shell(&fabric, &script)).contains("softhca0"));
        assert_eq!(fabric.status()["running"], false);
    }
}

#[test]
fn programs_that_start_together_share_one_daemon() {
    let fabric = Fabric::new();
    let pids = succeed(&mut shell(
        &fabric,
        "for i in $(seq 20); do ./softhca run sh -c 'ibv_devinfo && ./softhca status' | grep ^daemon & done; wait",
    ));
    assert_eq!(
        pids.lines().filter(|line| Some(*line) == pids.lines().next()).count(),
        20,
        "{pids}"
    );
}

#[test]
fn env_puts_a_shell_on_the_fabric_whatever_its_directory_is_called() {
    let fabric = Fabric::new();
    for name in ["relative/dir/", "it's a $dir: \"é\"", &"long".repeat(50)] {
        let script = "eval \"$(./softhca env)\"; eval \"$(./softhca env)\"; ./softhca down; cd /; ibv_devinfo; $SOFTHCA_EXECUTABLE down; echo $LD_PRELOAD";
        let printed =
            succeed(shell(&fabric, script).env("SOFTHCA_DIR", name).env("LD_PRELOAD", "libm.so.6"));
        assert!(
            printed.contains("SOFTHCA")
                && printed.ends_with(".so:libm.so.6\n")
                && printed.matches("libsofthca").count() == 1,
            "{printed}"
        );
        assert_eq!(fs::metadata(fabric.path(name)).unwrap().permissions().mode() & 0o777, 0o700);
    }
    let variables: serde_json::Value =
        serde_json::from_str(&succeed(&mut fabric.softhca(&["env", "--json"]))).unwrap();
    assert_eq!(variables["SOFTHCA_DIR"], fabric.path("fabric").to_str().unwrap());
}

#[test]
fn two_fabrics_never_see_each_other() {
    let (one, other) = (Fabric::new(), Fabric::new());
    succeed(&mut one.softhca(&["up"]));
    assert_eq!(other.status()["running"], false);
    succeed(&mut other.run("ibv_devices"));
    assert_ne!(one.status()["pid"], other.status()["pid"]);
}

#[test]
fn a_damaged_library_is_unpacked_again() {
    let fabric = Fabric::new();
    let library = succeed(&mut fabric.run("printenv LD_PRELOAD"));
    fs::write(library.trim(), "cut short").unwrap();
    assert!(succeed(&mut fabric.run("ibv_devices")).contains("softhca0"));
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let fabric = Fabric::new();
    succeed(&mut shell(&fabric, "mkdir -p open/run; chmod 755 open/run; touch file"));
    let cases = [
        ("SOFTHCA_DIR", "open", "other users can get into"),
        ("SOFTHCA_DIR", "file", "cannot make the directory"),
        ("SOFTHCA_DIR", "/proc/fabric", "cannot make the directory /proc/fabric"),
        ("SOFTHCA_WAYS", "ring,teleport", "names \"teleport\"; the ways are entry, ring"),
    ];
    for (name, value, cause) in cases {
        let (code, message) = complaint(fabric.run("true").env(name, value));
        assert!(
            code == Some(125) && message.starts_with("softhca: ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_library_of_another_build_says_so() {
    let fabric = Fabric::new();
    let (_, message) = complaint(
        fabric
            .run("sh -c")
            .arg("cp $LD_PRELOAD libsofthca-0.so; LD_PRELOAD=./libsofthca-0.so ibv_devices"),
    );
    assert!(message.contains("not libsofthca-0.so; stop it with `softhca down`"), "{message}");
}
