//! An archive in memory.

use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use prost::Message;

use crate::format::{self, point_name};
use crate::*;

fn pack(point: u64) -> Pack {
    Pack { point, attempt: 7, broker: 1, number: 0 }
}

/// Point N is from second N. Each has a new state of log 1, and that of log 2 from the first.
async fn with_points(count: u64) -> Archive {
    let archive = Archive::new(Arc::new(InMemory::new()));
    archive.claim("ours").await.unwrap();
    let mut manifest = Manifest { cluster_id: "ours".into(), ..Manifest::default() };
    for point in 1..=count {
        let mut packer = Packer::new(archive.clone(), pack(point));
        for log in 1..=if point == 1 { 2 } else { 1 } {
            let state = Some(packer.add(format!("state {point}").into()).await.unwrap());
            let name = format!("log-{log}");
            manifest.logs.insert(log, ArchivedLog { name, state, ..ArchivedLog::default() });
        }
        packer.finish().await.unwrap();
        (manifest.point, manifest.unix_ms) = (point, point as i64 * 1_000);
        archive.commit(&manifest).await.unwrap();
    }
    archive
}

async fn chosen(archive: &Archive, unix_ms: Option<i64>) -> Result<(u64, bool), String> {
    let chosen = archive.choose(unix_ms).await.map_err(|error| error.to_string());
    chosen.map(|(manifest, is_newest)| (manifest.point, is_newest))
}

#[tokio::test]
async fn a_time_chooses_the_last_point_that_is_not_after_it() {
    let archive = with_points(6).await;
    assert_eq!(chosen(&archive, None).await, Ok((6, true)));
    for (unix_ms, point) in [(1_000, 1), (2_999, 2), (5_000, 5), (9_000, 6)] {
        assert_eq!(chosen(&archive, Some(unix_ms)).await, Ok((point, point == 6)));
    }
    assert!(chosen(&archive, Some(999)).await.unwrap_err().contains("1970-01-01T00:00:01Z"));
    assert!(chosen(&with_points(0).await, None).await.unwrap_err().contains("no point"));
}

#[tokio::test]
async fn a_missing_point_is_named_and_no_older_one_takes_its_place() {
    let archive = with_points(6).await;
    for (point, unix_ms) in [(6, None), (3, Some(3_500))] {
        archive.0.delete(&point_name(point).into()).await.unwrap();
        assert!(chosen(&archive, unix_ms).await.unwrap_err().contains(&point_name(point)));
    }
    assert_eq!(chosen(&archive, Some(5_000)).await, Ok((5, false)));
}

#[tokio::test]
async fn no_other_cluster_and_no_second_writer_of_a_point_gets_in() {
    let archive = with_points(1).await;
    archive.claim("ours").await.unwrap();
    assert!(matches!(archive.claim("theirs").await, Err(Error::OtherOwner(_))));
    archive.0.delete(&format::OWNER.into()).await.unwrap();
    assert!(matches!(archive.claim("theirs").await, Err(Error::OtherOwner(_))));

    let first = archive.point(1).await.unwrap();
    archive.commit(&first).await.unwrap();
    let other = Manifest { unix_ms: 5, ..first };
    assert!(matches!(archive.commit(&other).await, Err(Error::Overtaken(1))));
}

#[tokio::test]
async fn pruning_keeps_what_the_kept_points_and_an_upload_under_way_need() {
    let archive = with_points(5).await;
    let mut under_way = Packer::new(archive.clone(), pack(6));
    under_way.add("x".into()).await.unwrap();
    under_way.finish().await.unwrap();
    assert_eq!(archive.prune(3_500).await.unwrap().lost, [].into());
    assert_eq!(archive.points().await.unwrap(), [3, 4, 5]);
    assert_eq!(archive.list(format::DATA, Pack::named).await.unwrap(), [1, 3, 4, 5, 6].map(pack));

    archive.0.delete(&pack(1).name().into()).await.unwrap();
    assert_eq!(archive.prune(i64::MAX).await.unwrap().lost, [pack(1)].into());
    assert_eq!(archive.points().await.unwrap(), [5]);
}

#[tokio::test]
async fn verifying_names_each_bad_object_and_its_logs() {
    let archive = with_points(2).await;
    let point = archive.point(2).await.unwrap();
    assert!(archive.verify(&point).await.unwrap().is_empty());
    for (bytes, cause) in
        [(vec![0; 30], "checksum"), (vec![0; 18], "cut short"), (vec![], "cut short")]
    {
        archive.0.put(&pack(1).name().into(), bytes.into()).await.unwrap();
        let (fault, logs) = archive.verify(&point).await.unwrap().pop_first().unwrap();
        assert!(fault.contains(&pack(1).name()) && fault.contains(cause), "{fault}");
        assert_eq!(logs, ["log-2".to_owned()].into());
    }
}

#[tokio::test]
async fn any_changed_or_missing_byte_of_a_manifest_is_noticed() {
    let sealed = format::seal(&with_points(1).await.point(1).await.unwrap());
    for at in 0..sealed.len() {
        let mut changed = sealed.to_vec();
        changed[at] ^= 2;
        assert!(format::unseal::<Manifest>("", &changed).is_err());
        assert!(format::unseal::<Manifest>("", &sealed[..at]).is_err());
    }
}

#[test]
fn fuzz_manifests() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let archive = runtime.block_on(with_points(2));
    let mut sample = runtime.block_on(archive.point(2)).unwrap();
    let log = sample.logs.get_mut(&1).unwrap();
    log.extents.push(Extent { part: log.state, first_index: 2, end_offset: 9, tier: 1 });
    // As if its checksum had held.
    guichet_fuzz::run(3_000, &[sample.encode_to_vec()], |_, bytes| {
        let Ok(manifest) = Manifest::decode(bytes) else { return false };
        runtime.block_on(async {
            archive.0.put(&point_name(2).into(), format::seal(&manifest).into()).await.unwrap();
            let Ok((point, _)) = archive.choose(Some(i64::MAX)).await else { return false };
            let _shown = (point.bytes(), point.time());
            for extent in point.logs.values().flat_map(|it| &it.extents) {
                let _entries = archive.entries(extent).await;
            }
            archive.verify(&point).await.unwrap().is_empty()
        })
    });
}

#[test]
fn fuzz_urls_and_the_names_of_objects() {
    let corpus = ["s3://a-b.c/d/e/", "az://a", "gs://a/b", &pack(3).name(), &point_name(3)];
    guichet_fuzz::run(10_000, &corpus, |_, bytes| {
        let text = String::from_utf8_lossy(bytes);
        let pack = Pack::named(&text).inspect(|it| assert_eq!(Pack::named(&it.name()), Some(*it)));
        let is_url = Location::new(&text, Credentials::Keys("keys".into())).is_ok();
        is_url || pack.is_some() || format::point_of(&text).is_some()
    });
}

#[tokio::test]
async fn small_parts_share_a_pack_and_a_large_one_has_its_own() {
    let archive = with_points(0).await;
    let (mut packer, mut parts) = (Packer::new(archive.clone(), pack(1)), Vec::new());
    for bytes in [10, 0, 20, 5 << 20, 30] {
        parts.push(packer.add(Bytes::from(vec![1; bytes])).await.unwrap());
    }
    packer.finish().await.unwrap();
    let numbers = Vec::from_iter(parts.iter().filter_map(|it| Some(it.pack?.number)));
    assert_eq!(numbers, [0, 0, 1, 2]);
    for part in parts {
        assert_eq!(archive.part(Some(part)).await.unwrap(), vec![1; part.bytes as usize]);
    }
}

#[tokio::test]
async fn the_last_point_with_a_deleted_log_is_found() {
    for later in [0, 1, 2, 5, 20] {
        let archive = with_points(30).await;
        let mut manifest = archive.point(30).await.unwrap();
        manifest.logs.remove(&2);
        for point in 31..31 + later {
            archive.commit(&Manifest { point, ..manifest.clone() }).await.unwrap();
        }
        assert_eq!(archive.last_with("log-2").await.unwrap().unwrap().point, 30);
        assert_eq!(archive.last_with("log-3").await.unwrap(), None);
    }
}

#[tokio::test]
async fn an_earlier_log_is_found_behind_a_successor_of_any_age() {
    for age in [1, 2, 10, 40] {
        let archive = with_points(10).await;
        let mut manifest = archive.point(10).await.unwrap();
        // The earlier has the name at point 11 alone.
        for point in 11..=11 + age {
            manifest.logs.retain(|log, _| *log <= 2);
            let log = ArchivedLog { name: "orders".into(), ..manifest.logs[&1].clone() };
            manifest.logs.insert(if point == 11 { 3 } else { 4 }, log);
            manifest.point = point;
            archive.commit(&manifest).await.unwrap();
        }
        let earlier = archive.last_with_earlier("orders", &manifest).await.unwrap().unwrap();
        assert_eq!(earlier.point, 11);
        assert_eq!(archive.last_with_earlier("orders", &earlier).await.unwrap(), None);
    }
}
