use std::time::{Duration, Instant};

use guichet_client::{Delivery, ShareConsumer, Verdict};
use serde_json::{Value, json};

use crate::support::{Dev, PATIENCE, Sandbox, eventually, resource};

/// Three brokers with the topic `orders`, and the group `billing` whose locks outlast the test.
fn start(sandbox: &Sandbox, partitions: u32) -> Dev<'_> {
    let topic = resource("Topic", "orders", &format!("partitions: {partitions}"));
    let group = resource("ShareGroup", "billing", "topics: [orders], lockDuration: 1h");
    sandbox.write("queue.yaml", &(topic + &group));
    sandbox.dev("--brokers 3 -f queue.yaml")
}

fn worker(dev: &Dev<'_>) -> ShareConsumer {
    ShareConsumer::new(dev.client(), "billing", &["orders"])
}

/// Takes records one by one, gives each the verdict, and returns their values.
async fn settle(worker: &mut ShareConsumer, count: usize, verdict: Verdict) -> Vec<String> {
    let mut values = Vec::new();
    while values.len() < count {
        for delivery in take(worker).await {
            assert_eq!(worker.acknowledge(&[(&delivery, verdict)]).await, [true]);
            values.push(String::from_utf8(delivery.record.value.unwrap()).unwrap());
        }
    }
    values
}

async fn take(worker: &mut ShareConsumer) -> Vec<Delivery> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let deliveries = worker.poll(1, Duration::from_millis(100)).await.unwrap();
        if !deliveries.is_empty() {
            return deliveries;
        }
        assert!(Instant::now() < deadline, "no record came");
    }
}

fn figure(dev: &Dev<'_>, name: &str) -> Value {
    dev.run("status --json --group billing").json()["figures"][name].take()
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn what_is_sent_can_be_peeked_at_and_never_reaches_a_terminal_raw() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 2);
    let lines = b"plain\r\n\n\x1b[2J\xc2\x9b1m\n\xff\x07";
    let sent = dev.run_with("send orders -p 1 -k k\x07 -H trace=\x1b7 --json", lines).json_lines();
    assert_eq!(column(&sent, "offset"), json!([0, 1, 2]));

    let (text, json) = (dev.run("peek orders").ok(), dev.run("peek orders --json"));
    for printed in [&text, &json.stdout] {
        assert_eq!(printed.chars().find(|c| c.is_control() && *c != '\n'), None, "{printed}");
    }
    assert!(
        text.contains(r"value   \u{1b}[2J\u{9b}1m") && text.contains(r"header  trace=\u{1b}7"),
        "{text}"
    );
    let records = json.json_lines();
    assert_eq!(
        column(&records, "value"),
        json!(["plain", "\u{1b}[2J\u{9b}1m", {"base64": "/wc="}])
    );
    assert_eq!(records[0]["key"], "k\u{7}");

    let chosen = dev.run("peek orders -p 1 --offset 1 -n 1 --json").json_lines();
    assert_eq!(column(&chosen, "offset"), json!([1]));
    assert_eq!(figure(&dev, "available"), 3);
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 2);
    dev.run("send orders -p 0 job").ok();
    let mistakes = [
        ("send order job", "no topic order"),
        ("send orders -p 2 job", "no partition 2"),
        ("send orders --delay=-5s job", "-5s"),
        ("send orders --dedup-id a one two", "exactly one value"),
        ("send orders --dedup-id= job", "1 to 1024 bytes"),
        ("send orders --priority 10 job", "from 0 to 9"),
        ("send orders --priority -1 job", "from 0 to 9"),
        ("send orders --tenant= job", "not be empty"),
        ("send orders --ttl 0s job", "above zero with a unit"),
        ("send orders --ttl 60 job", "above zero with a unit"),
        ("send orders --expire-at 2031-03-01 job", "with its zone"),
        ("send orders --expire-at 0 job", "above zero"),
        ("send orders --expire-at 600 job", "expire before it is due"),
        ("send orders --delay 1h --ttl 10m job", "expire before it is due"),
        ("send orders --deliver-at 20310301 job", "with its zone"),
        ("send orders --deliver-at soon job", "with its zone"),
        ("peek order", "no topic order"),
        ("peek orders --offset 1", "--offset needs --partition"),
        ("top biling --once", "biling"),
        ("stuck billing --topic order", "works on orders, not on order"),
        ("skip billing --offset 0 --yes", "name one with --partition"),
        ("skip billing -p 0 --offset 5 --yes", "no such offset"),
        ("rewind billing -p 0 --to 99 --yes", "past the end"),
        ("rewind billing --to 2999-01-01T00:00:00Z --yes", "in the future"),
    ];
    for (command, cause) in mistakes {
        let error = dev.run(command).error();
        assert!(error.contains(cause), "{command}: {error}");
    }
    assert_eq!(figure(&dev, "backlog"), 1);
}

#[tokio::test]
async fn copies_that_are_sent_with_one_id_meet_in_one_partition() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 4);
    for _ in 0..4 {
        dev.run("send orders --dedup-id order-7 job").ok();
    }
    dev.run("send orders --dedup-id order-7 -H guichet-delay=1h job").ok();
    let mut worker = worker(&dev);
    assert_eq!(settle(&mut worker, 1, Verdict::Accept).await, ["job"]);
    let deadline = Instant::now() + PATIENCE;
    while figure(&dev, "backlog") != 0 {
        assert!(worker.poll(1, Duration::from_millis(100)).await.unwrap().is_empty());
        assert!(Instant::now() < deadline, "the duplicates stay in the backlog");
    }
    assert_eq!(figure(&dev, "duplicates"), 4);
}

#[tokio::test]
async fn top_and_stuck_show_what_is_held_and_what_is_delayed() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 1);
    dev.run("send orders held").ok();
    dev.run("send orders --delay 1h later").ok();
    let mut worker = worker(&dev);
    let _held = take(&mut worker).await;
    dev.run("send orders waiting").ok();

    let stuck = dev.run("stuck billing --json").json_lines();
    assert_eq!(column(&stuck, "state"), json!(["acquired", "delayed"]));
    assert_eq!(column(&stuck, "deliveries"), json!([1, 0]));
    assert!(stuck[0]["holder"].is_string());
    assert!(dev.run("stuck billing -n 1").stderr.contains("there are more"));

    let top = dev.run("top billing --once --interval 100ms --json").json();
    assert_eq!(column(top.as_array().unwrap(), "partition"), json!([null, "orders-0"]));
    let figures = ["backlog", "acquired", "delayed"].map(|name| top[0]["figures"][name].clone());
    assert_eq!(figures, [3, 1, 1]);
    assert_eq!(top[0]["rates"]["producedPerSecond"], 0.0);
    let table = dev.run("top --once --interval 100ms").ok();
    assert_eq!(
        table.lines().nth(1).unwrap().split_whitespace().take(2).collect::<Vec<_>>(),
        ["billing", "3"]
    );
    assert_eq!(table.lines().count(), 2, "{table}");
    assert!(dev.run("stuck billing").ok().lines().next().unwrap().ends_with("ENDS IN"));
}

#[tokio::test]
async fn skip_asks_first_and_then_the_group_never_gets_those_records() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 1);
    dev.run("send orders a b c d e").ok();
    assert!(dev.run("skip billing --offset 0,2-3").error().contains("confirm with --yes"));
    assert!(
        dev.run_with("skip billing --offset 0,2-3", b"n\n").error().contains("nothing was changed")
    );
    assert_eq!(figure(&dev, "backlog"), 5);

    assert_eq!(
        dev.run_with("skip billing --offset 0,2-3", b"y\n").ok(),
        "skipped 3 records of orders-0\n"
    );
    assert_eq!(
        column(&dev.run("peek orders -g billing --json").json_lines(), "value"),
        json!(["b", "e"])
    );
    assert_eq!(settle(&mut worker(&dev), 2, Verdict::Accept).await, ["b", "e"]);
    assert_eq!(figure(&dev, "backlog"), 0);
}

#[test]
fn send_gives_the_same_jobs_for_a_file_that_windows_saved() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 1);
    let text = "\u{feff}é\r\nb\r\n";
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for file in [text.as_bytes(), &utf16, b"\xc3\xa9\nb", b"a\xff\n"] {
        dev.run_with("send orders", file).ok();
    }
    let values = column(&dev.run("peek orders --json").json_lines(), "value");
    assert_eq!(values, json!(["é", "b", "é", "b", "é", "b", {"base64": "Yf8="}]));
}

#[tokio::test]
async fn rewind_moves_a_group_whose_workers_keep_running() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 1);
    dev.run("send orders a b c").ok();
    let mut worker = worker(&dev);
    settle(&mut worker, 3, Verdict::Accept).await;
    assert!(dev.run("rewind billing --to earliest").error().contains("confirm with --yes"));

    assert_eq!(dev.run("rewind billing --to 1 --yes").ok(), "orders-0 moved from offset 3 to 1\n");
    assert_eq!(settle(&mut worker, 2, Verdict::Accept).await, ["b", "c"]);
    for (position, backlog) in [("1h", 3), ("latest", 0), ("earliest", 3)] {
        dev.run(&format!("rewind billing --to {position} --yes")).ok();
        assert_eq!(figure(&dev, "backlog"), backlog, "{position}");
    }
}

#[tokio::test]
async fn redrive_gives_back_chosen_letters_or_all_and_each_only_once() {
    let sandbox = Sandbox::new();
    let dev = start(&sandbox, 1);
    dev.run("send orders a b c").ok();
    let mut worker = worker(&dev);
    settle(&mut worker, 3, Verdict::Reject).await;
    eventually(|| figure(&dev, "deadLettered") == 3);
    let letters = dev.run("peek billing-dead --json").json_lines();
    assert_eq!(column(&letters, "value"), json!(["a", "b", "c"]));

    assert_eq!(dev.run("redrive billing -p 0 --offset 1 --yes").ok(), "redrove 1 dead letter\n");
    assert_eq!(settle(&mut worker, 1, Verdict::Accept).await, ["b"]);
    let totals = dev.run("redrive billing --yes --json").json();
    assert_eq!(totals, json!({"redriven": 2, "passedOver": {}}));
    assert_eq!(settle(&mut worker, 2, Verdict::Accept).await, ["a", "c"]);
    let totals = dev.run("redrive billing --again --yes --json").json();
    assert_eq!(totals, json!({"redriven": 0, "alreadyBack": 3, "foreign": 0, "unrecoverable": 0}));
}
