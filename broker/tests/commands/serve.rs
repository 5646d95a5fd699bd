use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::{Sandbox, finish, resource};

/// Ports that were free a moment ago, below those that outgoing connections take.
fn free_addresses() -> [String; 2] {
    let bind = || TcpListener::bind(("127.0.0.1", rand::random_range(10_000..20_000))).ok();
    let listeners = [(); 2].map(|()| std::iter::repeat_with(bind).flatten().next().unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().to_string())
}

fn serve(identity: &str, [kafka, peer]: &[String; 2]) -> String {
    format!(
        "serve {identity} --data-dir data --token-file token --listen {kafka} --advertise {kafka} \
         --peer-listen {peer} --health-listen 127.0.0.1:0"
    )
}

#[test]
fn a_broker_is_founded_and_then_answers_commands_as_in_its_pod() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "a secret for this test\n");
    sandbox.write("other-token", "not the secret of this test\n");
    sandbox.write("orders.yaml", &resource("Topic", "orders", "partitions: 1"));
    let addresses @ [_, peer] = &free_addresses();
    let broker = sandbox.spawn(&serve("--pod-name main-4", addresses), "broker.log");
    let init = format!("init --token-file token --broker 4={peer},rack=east");
    let founded = sandbox.run(&init).ok();
    assert_eq!(sandbox.run(&init).ok(), founded, "the second time adopts the same cluster");

    let in_pod = |arguments| {
        let mut command = sandbox.command(arguments);
        command.env("GUICHET_TOKEN_FILE", "token").env("GUICHET_ADMIN", peer);
        finish(command, b"")
    };
    in_pod("apply -f orders.yaml").ok();
    assert_eq!(in_pod("send orders job").ok(), "sent 1 record to orders-0, offset 0\n");
    let status = in_pod("status --json").json();
    assert_eq!(
        (&status["brokers"][0]["id"], &status["brokers"][0]["rack"]),
        (&4.into(), &"east".into())
    );
    assert!(in_pod("status --token-file other-token").error().contains("refused the token"));

    let second = sandbox.run(&serve("--id 4", &free_addresses())).error();
    assert!(second.contains("another process"), "{second}");

    assert!(broker.stop(Signal::TERM).success());
    let stranger = sandbox.run(&serve("--id 5", &free_addresses())).error();
    assert!(stranger.contains("broker 4"), "{stranger}");
}

#[test]
fn a_flag_that_needs_certificates_is_refused_without_them() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "a secret for this test\n");
    sandbox.write("tls.crt", "not a certificate");
    sandbox.write("tls.key", "not a key");
    let mistakes = [
        ("--authenticate", "--tls-dir"),
        ("--allow-plaintext", "--tls-dir"),
        ("--tls-listen 127.0.0.1:1", "--tls-dir"),
        ("--allow-plaintext-peers", "--peer-tls-dir"),
        ("--external-tls-dir .", "--tls-dir"),
        ("--tls-dir .", "tls.crt: there is no certificate"),
        ("--peer-tls-dir .", "cannot read ./ca.crt"),
    ];
    for (flags, cause) in mistakes {
        let error = sandbox.run(&serve(&format!("--id 0 {flags}"), &free_addresses())).error();
        assert!(error.contains(cause), "{flags}: {error}");
    }
}

#[test]
fn clients_without_a_login_are_served_beyond_loopback_only_on_request() {
    let sandbox = Sandbox::new();
    // The token is missing, so a broker that gets past its ports stops before it serves anybody.
    let error = |flags: &str| {
        let start = "serve --id 0 --data-dir data --token-file missing --advertise a.example:9092 \
                     --peer-listen 127.0.0.1:0 --health-listen 127.0.0.1:0";
        sandbox.run(format!("{start} {flags}").trim_end()).error()
    };
    for flags in [
        "",
        "--listen 0.0.0.0:0",
        "--listen 127.0.0.1:0 --external-listen [::]:0",
        "--listen 127.0.0.1:0 --http-listen [::]:0",
    ] {
        assert!(error(flags).contains("--allow-unauthenticated"), "{flags}");
    }
    for flags in ["--listen 127.0.0.1:0", "--listen [::]:0 --allow-unauthenticated"] {
        assert!(error(flags).contains("missing"), "{flags}");
    }
}

#[test]
fn a_shell_can_complete_commands_and_flags() {
    let script = Sandbox::new().run("completions bash").ok();
    assert!(script.contains("redrive") && script.contains("--peer-tls-dir"));
}
