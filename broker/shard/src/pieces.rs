//! Chosen records of a queue, wherever they are: in the log, or carried by its ledger.

use std::ops::ControlFlow;

use guichet_queue::{Ledger, Offsets};
use guichet_records::{Batch, Opened, Record};

/// Some offsets, and the one batch that holds them, if that is known and there is one.
pub struct Piece {
    pub offsets: Offsets,
    pub batch: Option<Batch>,
    /// Of a batch that was read from the log.
    pub appended_ms: i64,
}

impl Piece {
    pub fn in_log(offsets: Offsets) -> Self {
        Self { offsets, batch: None, appended_ms: 0 }
    }

    /// Splits off the records that the ledger carries.
    pub fn all_of(ledger: &Ledger, offsets: Offsets) -> Vec<Self> {
        let (mut pieces, mut from) = (Vec::new(), offsets.start);
        for (&offset, record) in ledger.redriven().range(offsets.clone()) {
            let batch = Batch::new(record.batch.clone()).ok();
            pieces.extend([
                Self::in_log(from..offset),
                Self { batch, ..Self::in_log(offset..offset + 1) },
            ]);
            from = offset + 1;
        }
        pieces.push(Self::in_log(from..offsets.end));
        pieces.retain(|piece| !piece.offsets.is_empty());
        pieces
    }
}

/// Visits the records that ascending pieces still have, which markers are not. One batch is open at a time, and each once.
pub fn each_record<B>(
    pieces: &[Piece],
    mut visit: impl FnMut(&Opened, &Record<'_>) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let place = |piece: &Piece| piece.batch.as_ref().map(|batch| batch.bytes().as_ptr());
    for pieces in pieces.chunk_by(|a, b| place(a) == place(b)) {
        let batch = pieces[0].batch.as_ref().filter(|it| !it.header().is_control());
        let Some(Ok(opened)) = batch.map(Batch::open) else { continue };
        let mut records = opened.records().flatten().peekable();
        for Piece { offsets, .. } in pieces {
            while let Some(record) = records.next_if(|record| record.offset < offsets.end) {
                if record.offset >= offsets.start {
                    visit(&opened, &record)?;
                }
            }
        }
    }
    ControlFlow::Continue(())
}
