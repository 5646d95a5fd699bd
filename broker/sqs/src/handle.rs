//! Receipt handles: a version, a receipt, and a MAC that ties it to its queue and its user.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use guichet_node::Broker;
use guichet_node::proto::Receipt;
use prost::Message;
use ring::hmac;
use ring::rand::SystemRandom;
use subtle::ConstantTimeEq;

use crate::{Caller, Error, Kind};

const VERSION: u8 = 1;
const MAC_BYTES: usize = 16;

/// Makes and reads the handles of one user on one queue.
pub struct Handles(hmac::Context);

impl Handles {
    pub async fn of(caller: &Caller, queue: &str) -> Result<Self, Error> {
        let mut metadata = caller.broker.metadata();
        if metadata.receipt_key().is_none() {
            Box::pin(make_key(&caller.broker)).await?;
            metadata = caller.broker.metadata();
        }
        let key = metadata
            .receipt_key()
            .ok_or_else(|| Kind::ServiceUnavailable.because("This broker's metadata is behind."))?;
        Ok(Self::new(&key.bytes, caller.user_name().unwrap_or_default(), queue))
    }

    pub fn new(key: &[u8], user: &str, queue: &str) -> Self {
        let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
        for name in [user, queue] {
            mac.update(&(name.len() as u32).to_be_bytes());
            mac.update(name.as_bytes());
        }
        Self(mac)
    }

    pub fn write(&self, receipt: &Receipt) -> String {
        let mut bytes = vec![VERSION];
        receipt.encode_raw(&mut bytes);
        let mac = self.mac(&bytes);
        bytes.extend_from_slice(&mac.as_ref()[..MAC_BYTES]);
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn read(&self, handle: &str) -> Result<Receipt, Error> {
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(handle).ok()?;
            let (signed, mac) = bytes.split_last_chunk::<MAC_BYTES>()?;
            let is_ours = bool::from(self.mac(signed).as_ref()[..MAC_BYTES].ct_eq(mac));
            Receipt::decode(signed.strip_prefix(&[VERSION]).filter(|_| is_ours)?).ok()
        };
        let cause = "The receipt handle is not one that this user got from this queue.";
        read().ok_or_else(|| Kind::ReceiptHandleIsInvalid.because(cause))
    }

    fn mac(&self, bytes: &[u8]) -> hmac::Tag {
        let mut mac = self.0.clone();
        mac.update(bytes);
        mac.sign()
    }
}

async fn make_key(broker: &Broker) -> Result<(), Error> {
    let random = ring::rand::generate(&SystemRandom::new())
        .map_err(|_| Kind::ServiceUnavailable.because("The system gives no random bytes."))?;
    broker.planner.change(|metadata, _| metadata.plan_receipt_key(random.expose())).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receipt() -> Receipt {
        Receipt { offset: 7, epoch: 3, deliveries: 1, ..Receipt::default() }
    }

    #[test]
    fn a_handle_is_good_only_for_its_cluster_user_and_queue() {
        let handle = Handles::new(b"key", "ab", "c").write(&receipt());
        assert_eq!(Handles::new(b"key", "ab", "c").read(&handle), Ok(receipt()));
        for (key, user, queue) in
            [("other", "ab", "c"), ("key", "b", "c"), ("key", "ab", "d"), ("key", "a", "bc")]
        {
            assert!(Handles::new(key.as_bytes(), user, queue).read(&handle).is_err());
        }
    }

    #[test]
    fn no_bit_of_a_handle_can_be_changed() {
        let handles = Handles::new(b"key", "user", "queue");
        let bytes = URL_SAFE_NO_PAD.decode(handles.write(&receipt())).unwrap();
        for bit in 0..bytes.len() * 8 {
            let mut changed = bytes.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(handles.read(&URL_SAFE_NO_PAD.encode(changed)).is_err());
        }
        assert!(handles.read("").is_err());
    }
}
