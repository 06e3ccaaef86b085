//! URIs: any text, text around a password, and URIs built from known parts.

use amqp_sansio::{Client, Instant, Uri};
use arbitrary::{Result, Unstructured};

use crate::assert_one_line;

pub fn uri(data: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(data);
    if let Ok(uri) = text.parse::<Uri>() {
        assert!(uri.port != 0 && !uri.host.is_empty());
        assert_eq!(
            uri.tls.is_some(),
            text.to_ascii_lowercase().find("amqps://") == text.to_ascii_lowercase().find("amqp")
        );
        Client::new(&uri.config, Instant::ZERO).err().into_iter().for_each(assert_one_line);
    }
    assert_one_line(shown(&text));

    // However badly a password is escaped, what is shown does not depend on it.
    let mut parts = text.splitn(3, '|');
    let [before, after, rest] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let with = |password| shown(&format!("amqp://user:{before}{password}{after}@{rest}"));
    assert_eq!(with("mmm"), with("zzz"), "a password shows");

    from_parts(&mut Unstructured::new(data))
}

fn shown(text: &str) -> String {
    match text.parse::<Uri>() {
        Ok(uri) => format!("{uri} {uri:?}"),
        Err(error) => format!("{error} {error:?}"),
    }
}

fn from_parts(source: &mut Unstructured<'_>) -> Result<()> {
    let (user, password, virtual_host): (&[u8], &[u8], &[u8]) = source.arbitrary()?;
    let (port, heartbeat) = (source.int_in_range(1..=u16::MAX)?, source.arbitrary::<u16>()?);
    let [a, b, c] = [user, password, virtual_host]
        .map(|part| String::from_iter(part.iter().take(32).map(|byte| format!("%{byte:02x}"))));
    let text = format!("amqps://{a}:{b}@[::1]:{port}/{c}?heartbeat={heartbeat}");
    let Uri { host, port: parsed, config, .. } = text.parse().expect("escaped parts parse");

    let cut = |part: &[u8]| part[..part.len().min(32)].to_vec();
    assert_eq!((host.as_str(), parsed), ("::1", port));
    assert_eq!(config.username.as_bytes(), cut(user));
    assert_eq!(config.password.expose(), cut(password));
    let virtual_host = if virtual_host.is_empty() { b"/" } else { virtual_host };
    assert_eq!(config.virtual_host.as_bytes(), cut(virtual_host));
    assert_eq!(config.heartbeat.map(|period| period.as_secs()), Some(heartbeat.into()));
    Ok(())
}
