"""The lab's own certificate authority, and the server certificates that it issues.

Other machines trust the authority, so a server certificate can be reissued when an address changes.
"""

import base64
import ipaddress
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from experiments.config.data_directory import DataDirectory

CA_CERTIFICATE_FILE = "tls/ca.crt"
_CA_FILE = "tls/ca.pem"  # The certificate and its private key.
_CA_LIFETIME = timedelta(days=30 * 365)
_SERVER_LIFETIME = timedelta(days=820)  # macOS rejects more than 825 days.
_MIN_REMAINING_LIFETIME = timedelta(days=730)
_CLOCK_SKEW = timedelta(days=1)

type Credentials = tuple[x509.Certificate, ec.EllipticCurvePrivateKey]


def ensure_server_certificate(home: DataDirectory, name: str, hosts: Iterable[str]) -> Path:
    """Return the file `tls/NAME.pem`: a certificate for `hosts`, and its private key.

    The current certificate is kept while it is usable, because browsers remember exceptions by it.
    """
    authority = _ensure_authority(home)
    file_name = f"tls/{name}.pem"
    alternative_names = {_parse_host(host) for host in hosts}
    current = _load_credentials(home, file_name)
    if not (current and _is_usable(current[0], authority[0], alternative_names)):
        extensions = [
            x509.SubjectAlternativeName(alternative_names),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        ]
        _save_credentials(home, file_name, _issue_certificate(name, authority, extensions))
    return home.path / file_name


def encode_ca_certificate(home: DataDirectory) -> str:
    """The authority's certificate on one line, as ARGAND_CA_CERTIFICATE takes it."""
    certificate, _ = _ensure_authority(home)
    return base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()


def get_fingerprint(path: Path) -> str:
    certificate = x509.load_pem_x509_certificate(path.read_bytes())
    return certificate.fingerprint(hashes.SHA256()).hex(":").upper()


def _ensure_authority(home: DataDirectory) -> Credentials:
    home.ensure_subdirectory("tls")
    if not (authority := _load_credentials(home, _CA_FILE)):
        authority = _issue_certificate(f"CA {secrets.token_hex(4)}", None, [])
        _save_credentials(home, _CA_FILE, authority)
    home.write_file(
        CA_CERTIFICATE_FILE, authority[0].public_bytes(serialization.Encoding.PEM).decode()
    )
    return authority


def _is_usable(
    certificate: x509.Certificate, issuer: x509.Certificate, names: set[x509.GeneralName]
) -> bool:
    covered = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return (
        certificate.issuer == issuer.subject
        and names <= set(covered)
        and certificate.not_valid_after_utc > datetime.now(UTC) + _MIN_REMAINING_LIFETIME
    )


def _parse_host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]").partition("%")[0]))
    except ValueError:
        # In Django's ALLOWED_HOSTS, a leading period stands for the subdomains.
        pattern = f"*{host}" if host.startswith(".") else host
        return x509.DNSName(pattern.encode("idna").decode())


def _issue_certificate(
    name: str, authority: Credentials | None, extensions: list[x509.ExtensionType]
) -> Credentials:
    """Create a key and its certificate. With no `authority`, it is a new self-signed authority."""
    is_ca = authority is None
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Argand {name}")])
    issuer, issuer_key = (authority[0].subject, authority[1]) if authority else (subject, key)
    valid_from = datetime.now(UTC) - _CLOCK_SKEW
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(valid_from)
        .not_valid_after(valid_from + (_CA_LIFETIME if is_ca else _SERVER_LIFETIME))
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
    )
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, critical=False)
    return builder.sign(issuer_key, hashes.SHA256()), key


def _load_credentials(home: DataDirectory, file_name: str) -> Credentials | None:
    if not (pem := home.read_file(file_name).encode()):
        return None
    key = serialization.load_pem_private_key(pem, password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return x509.load_pem_x509_certificate(pem), key


def _save_credentials(home: DataDirectory, file_name: str, credentials: Credentials) -> None:
    certificate, key = credentials
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    home.write_file(file_name, (certificate.public_bytes(pem) + key_pem).decode())
