//! Memory windows: binding, invalidation, and translation to the region's addresses.
//!
//! A bound window lies wholly inside its region, and keeps that region registered.

use rockfall_wire::{Qpn, Rkey};

use super::keys::{self, Accessor, Denied, Keys, deny_unless};
use super::region::Extent;
use super::{Access, Mw, MwType, Pd};
use crate::Bind;
use crate::table::Users;

pub(crate) struct Window {
    pub(crate) pd: Pd,
    pub(crate) rkey: Rkey,
    mw_type: MwType,
    binding: Option<Binding>,
}

#[derive(Clone, Copy)]
pub(super) struct Binding {
    pub(super) region: u32,
    extent: Extent,
    access: Access,
    /// The one QP that may use a type 2 window.
    qpn: Option<Qpn>,
}

impl Window {
    pub(crate) fn new(mw: Mw, pd: Pd, mw_type: MwType) -> Self {
        Self {
            pd,
            rkey: mw.rkey(0),
            mw_type,
            binding: None,
        }
    }

    pub(super) fn binding(&self, accessor: Accessor, access: Access) -> Result<Binding, Denied> {
        let binding = self.binding.ok_or(Denied)?;
        deny_unless(self.pd == accessor.pd && binding.qpn.is_none_or(|qpn| qpn == accessor.qpn))?;
        deny_unless(binding.access.contains(access))?;
        Ok(binding)
    }
}

impl Binding {
    pub(super) fn translate(self, addr: u64, length: u64) -> Result<u64, Denied> {
        let mut peer_view = self.extent;
        if self.access.contains(Access::ZERO_BASED) {
            peer_view.addr = 0;
        }
        Ok(self.extent.addr + peer_view.offset_of(addr, length).ok_or(Denied)?)
    }
}

impl Keys {
    pub(crate) fn bind(&mut self, accessor: Accessor, bind: &Bind) -> Result<(), Denied> {
        let window = self.windows.get(bind.mw.0).map_err(|_| Denied)?;
        let mw_type = window.mw_type;
        deny_unless(window.pd == accessor.pd && !bind.access.contains(Access::FLUSH_PERSISTENT))?;
        deny_unless(match mw_type {
            MwType::One => !bind.access.contains(Access::ZERO_BASED),
            MwType::Two => window.binding.is_none() && bind.length > 0,
        })?;
        let binding = match bind.length {
            0 => None,
            _ => Some(self.new_binding(accessor, bind, mw_type)?),
        };
        self.unbind(bind.mw);
        let window = self.windows.get_mut(bind.mw.0).map_err(|_| Denied)?;
        window.rkey = bind.mw.rkey(bind.tag);
        window.binding = binding;
        Ok(())
    }

    /// Revokes a type 2 window. As on rxe, no other key can be invalidated.
    pub(crate) fn invalidate(&mut self, accessor: Accessor, rkey: Rkey) -> Result<(), Denied> {
        let window = self.window(rkey)?;
        deny_unless(window.mw_type == MwType::Two && window.pd == accessor.pd)?;
        self.unbind(Mw(keys::index(rkey.0)));
        Ok(())
    }

    pub(crate) fn unbind(&mut self, mw: Mw) {
        let window = self.windows.get_mut(mw.0).ok();
        let Some(binding) = window.and_then(|window| window.binding.take()) else {
            return;
        };
        if let Ok(region) = self.regions.get_mut(binding.region) {
            region.windows.remove();
        }
        if let Some(qpn) = binding.qpn
            && let Some(windows) = self.bound_by_qp.get_mut(&qpn)
        {
            windows.remove();
            if windows.is_empty() {
                self.bound_by_qp.remove(&qpn);
            }
        }
    }

    pub(crate) fn windows_bound_by(&self, qpn: Qpn) -> Users {
        self.bound_by_qp.get(&qpn).copied().unwrap_or_default()
    }

    fn new_binding(
        &mut self,
        accessor: Accessor,
        bind: &Bind,
        mw_type: MwType,
    ) -> Result<Binding, Denied> {
        let mut needed = Access::MW_BIND;
        needed.set(Access::LOCAL_WRITE, bind.access.lets_peer_write());
        let region = self.local_region(accessor.pd, bind.lkey, needed)?;
        region
            .extent
            .offset_of(bind.addr, bind.length)
            .ok_or(Denied)?;
        region.windows.add();
        let qpn = (mw_type == MwType::Two).then_some(accessor.qpn);
        if let Some(qpn) = qpn {
            self.bound_by_qp.entry(qpn).or_default().add();
        }
        Ok(Binding {
            region: keys::index(bind.lkey.0),
            extent: Extent {
                addr: bind.addr,
                length: bind.length,
            },
            access: bind.access,
            qpn,
        })
    }
}
