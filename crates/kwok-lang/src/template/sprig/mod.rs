//! The functions of the sprig library, version 3.3.

mod collections;
mod dates;
mod encoding;
mod numbers;
mod regexes;
mod strings;
mod versions;

pub(super) use self::dates::time_method;
use super::function::Function;

pub(super) fn groups() -> [&'static [Function]; 7] {
    [
        strings::FUNCTIONS,
        regexes::FUNCTIONS,
        collections::FUNCTIONS,
        numbers::FUNCTIONS,
        dates::FUNCTIONS,
        encoding::FUNCTIONS,
        versions::FUNCTIONS,
    ]
}

/// Why a sprig function is left out.
pub(super) fn reason_for_absence(name: &str) -> Option<&'static str> {
    const CRYPTOGRAPHY: &str = "bcrypt htpasswd derivePassword genPrivateKey buildCustomCert genCA genCAWithKey \
        genSelfSignedCert genSelfSignedCertWithKey genSignedCert genSignedCertWithKey encryptAES decryptAES";
    match name {
        "env" | "expandenv" => Some("templates cannot read the simulator's environment"),
        "getHostByName" => Some("templates cannot reach the network"),
        _ if CRYPTOGRAPHY.split(' ').any(|absent| absent == name) => {
            Some("templates cannot make keys, certificates or passwords")
        }
        _ => None,
    }
}
