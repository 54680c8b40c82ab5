//! Signs a request as a Standard Webhook.

use base64::Engine;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::domain::spec::signing_key;

/// The header that tells repeats apart. The standard forbids a `.` in it, which is what divides the signed text.
pub fn id_header(id: &str) -> (&'static str, String) {
    ("webhook-id", id.replace('%', "%25").replace('.', "%2E"))
}

/// The three headers that sign `body`. A repeat keeps its `id` and gets a new timestamp.
pub fn headers(secret: &str, id: &str, body: &[u8]) -> Result<[(&'static str, String); 3], &'static str> {
    let (id, timestamp) = (id_header(id), jiff::Timestamp::now().as_second().to_string());
    let mut mac = Hmac::<Sha256>::new_from_slice(&signing_key(secret)?).expect("HMAC takes a key of any length");
    mac.update(format!("{}.{timestamp}.", id.1).as_bytes());
    mac.update(body);
    let signature = format!("v1,{}", base64::prelude::BASE64_STANDARD.encode(mac.finalize().into_bytes()));
    Ok([id, ("webhook-timestamp", timestamp), ("webhook-signature", signature)])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_verifier_accepts_the_body_that_was_signed_and_no_other() {
        let secret = "whsec_bG9vcGdhdGUgdGVzdCBrZXkgMDEyMzQ1Njc4OQ==";
        let signed = super::headers(secret, "run.0.act", "{\"a\":\"测\"}".as_bytes()).unwrap();
        assert_eq!(signed[0].1, "run%2E0%2Eact");
        let headers = signed.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let verifier = standardwebhooks::Webhook::new(secret).unwrap();
        verifier.verify("{\"a\":\"测\"}".as_bytes(), &headers).unwrap();
        assert!(verifier.verify(b"{}", &headers).is_err());
    }
}
