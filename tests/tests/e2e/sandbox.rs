//! What a job can and cannot reach.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::unix::fs::PermissionsExt,
};

use afloat_linux::{
    namespace::{Network, isolate_network, on_own_thread},
    process::ip,
};
use afloat_tests::{Deployment, Witness};

#[test]
fn a_job_sees_the_system_folders_and_nothing_private() {
    // Afloat's own state lies in a system folder here, and must be hidden all the same.
    let in_opt = tempfile::Builder::new()
        .prefix("afloat-test-")
        .permissions(Permissions::from_mode(0o755))
        .tempdir_in("/opt")
        .unwrap();
    let folder = in_opt.path().to_owned();
    for (name, mode) in [("public", 0o644), ("secret", 0o640)] {
        fs::write(folder.join(name), name).unwrap();
        fs::set_permissions(folder.join(name), Permissions::from_mode(mode)).unwrap();
    }
    let afloat = Deployment::in_folder(in_opt, "state", "{}");
    let neighbour =
        afloat.submit(&[], &["sh", "-c", "touch /tmp/theirs /work/theirs /usr/theirs; echo ready; sleep 1000"]);
    neighbour.await_output("ready");

    let script = format!(
        "cd {}; cat public; echo; echo changed >public
         for path in secret state /etc/shadow /dev/loop0 /var/lib/postgresql /usr/theirs; do [ ! -e $path ] || echo sees $path; done
         find /home /root /tmp /var/tmp /work -mindepth 1
         grep -l 'afloat-kee[p]er' /proc/[0-9]*/cmdline
         env | cut -d= -f1 | grep -E 'AFLOAT|AWS'
         unshare --user true 2>/dev/null && echo makes namespaces
         mknod disk b 7 0 2>/dev/null && echo makes devices
         python3 -c 'import ctypes, errno; c = ctypes.CDLL(None, use_errno=True); c.syscall(425, 1, 0); print(errno.errorcode[ctypes.get_errno()])'",
        folder.display()
    );
    assert_eq!(afloat.submit(&[], &["sh", "-c", &script]).await_success(), "public\nAFLOAT_JOB_ID\nENOSYS\n");
    assert_eq!(fs::read_to_string(folder.join("public")).unwrap(), "public");
    neighbour.afloat("cancel", &[]);
    afloat.finish();
}

const PROBE: &str = "import socket, sys
for target in sys.argv[1:]:
    host, port = target.split(':')
    try: socket.create_connection((host, int(port)), timeout=20); print('reached')
    except TimeoutError: print('hung')
    except OSError: print('refused')";

/// The machine here is a network namespace of the test's own, whose only neighbour is another. Nothing leaves them.
#[test]
fn a_job_reaches_the_outside_but_not_the_machine_or_link_local_addresses() {
    let run = || {
        isolate_network()?;
        let outside = Network::create()?;
        ip(&format!(
            "link set lo up\nlink add out up type veth peer name in netns {}\naddress add 203.0.113.1/24 dev out\nroute add default via 203.0.113.2 onlink dev out\n",
            outside.path().display()
        ))?;
        let server = outside.run(|| {
            ip("address add 203.0.113.2/24 dev in\naddress add 169.254.77.7/32 dev in\nlink set in up\n")?;
            Ok(TcpListener::bind("0.0.0.0:8000")?)
        })?;
        let own = TcpListener::bind("0.0.0.0:8001")?;
        // The machine itself can reach it, so a refusal below is the guard's doing.
        std::net::TcpStream::connect("169.254.77.7:8000")?;

        let afloat = Deployment::start();
        let loopback = format!("{}:8001", Witness::HOST);
        let command = ["python3", "-c", PROBE, "203.0.113.2:8000", "169.254.77.7:8000", "203.0.113.1:8001", &loopback];
        assert_eq!(afloat.submit(&[], &command).await_success(), "reached\nrefused\nrefused\nrefused\n");
        afloat.set("allow_machine_ports=true");
        assert_eq!(afloat.submit(&[], &command).await_success(), "reached\nrefused\nreached\nreached\n");

        // The cloud's own guard holds too, for what runs on an instance outside any job.
        let job = afloat.submit(&[], &["sh", "-c", "echo ready; sleep 1000"]);
        job.await_output("ready");
        let mut on_instance = std::process::Command::new("nsenter");
        on_instance
            .arg(format!("--net=/proc/{}/ns/net", afloat.agents()[0]))
            .arg("/usr/bin/python3")
            .args(&command[1..5]);
        assert_eq!(afloat_linux::process::run(&mut on_instance)?, "reached\nrefused\n");
        job.afloat("cancel", &[]);
        afloat.finish();
        drop((server, own));
        Ok(())
    };
    on_own_thread(run).unwrap();
}
