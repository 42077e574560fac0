//! The adapters that a fabric starts with.

use std::net::{Ipv4Addr, Ipv6Addr};

use softhca_abi::{IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2};
use softhca_adapter::{Fabric, Gid, GidEntry};

/// The EUI-64 of the locally administered MAC address 02:53:48:00:00:01.
const GUID: u64 = 0x0053_48ff_fe00_0001;
const LINK_LOCAL_PREFIX: u128 = 0xfe80 << 112;
const DEFAULT_PKEY: u16 = 0xffff;

pub const INTERFACE: &str = "lo";
const INTERFACE_INDEX: u32 = 1;

/// One RoCE adapter with ConnectX's GID layout, whose indexes scripts hard-code.
pub fn add_default(fabric: &Fabric) -> Option<()> {
    let port = fabric.port(fabric.add_adapter("softhca0", GUID, 1)?, 1).ok()?;
    let addresses = [
        Ipv6Addr::from(LINK_LOCAL_PREFIX | u128::from(GUID)),
        Ipv4Addr::LOCALHOST.to_ipv6_mapped(),
    ];
    let entries = addresses.into_iter().flat_map(|address| {
        let gid = Gid(address.octets());
        [IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2].map(|gid_type| GidEntry {
            gid,
            gid_type,
            interface_index: INTERFACE_INDEX,
        })
    });
    port.gids.iter().zip(entries).for_each(|(slot, entry)| slot.set(entry));
    port.pkeys[0].set(DEFAULT_PKEY);
    Some(())
}
