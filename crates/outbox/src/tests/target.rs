//! The address filter, as pure functions: nothing here resolves a name or opens a socket.

use crate::http::target::{all_public, check, is_public, parse};

fn verdict(url: &str) -> Result<(), String> {
    check(&parse(url)?)
}

#[test]
fn special_addresses_are_not_public() {
    let special = "0.0.0.0 0.255.255.255 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.9 168.63.129.16
        169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.1 192.168.1.1 198.18.0.0 198.19.255.255
        198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
        :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 100::1 2001::1 2001:1ff::1
        2001:db8::1 2002:7f00:1:: 3fff::1 5f00::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
    for address in special.split_whitespace() {
        assert!(!is_public(address.parse().unwrap()), "{address}");
    }
}

#[test]
fn their_neighbours_are_public() {
    let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 128.0.0.0 169.255.0.0 172.15.255.255
        172.32.0.0 192.0.1.0 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255
        ::ffff:11.0.0.0 64:ff9b::11.0.0.0 2001:200::1 2003::1 2a00::1";
    for address in public.split_whitespace() {
        assert!(is_public(address.parse().unwrap()), "{address}");
    }
}

#[test]
fn no_spelling_hides_a_private_host() {
    let hosts = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 ①②⑦.0.0.1 0 [::1]
        [::ffff:7f00:1] localhost LOCALHOST. app.localhost";
    for host in hosts.split_whitespace() {
        assert!(verdict(&format!("https://{host}/")).unwrap_err().contains("not a public address"), "{host}");
    }
}

#[test]
fn a_url_is_https_and_plain() {
    assert_eq!(verdict("https://localhost.example.com:8443/hooks?token=a"), Ok(()));
    for (url, cause) in [
        ("http://example.com/", "not HTTPS"),
        ("ftp://example.com/", "not ftp"),
        ("example.com/hooks", "not valid"),
        ("https://name:word@example.com/", "password"),
        (&format!("https://example.com/{}", "a".repeat(2048)), "the limit is 2048"),
    ] {
        assert!(verdict(url).unwrap_err().contains(cause), "{url}");
    }
}

#[test]
fn one_private_address_spoils_a_name() {
    let [public, private] = ["11.0.0.0:443", "10.0.0.1:443"].map(|address| address.parse().unwrap());
    assert_eq!(all_public("a", vec![public]), Ok(vec![public]));
    assert!(all_public("a", vec![public, private]).is_err());
}
