//! Has the C compiler compare our structures and constants with the installed headers.

use std::fmt::Write as _;
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::{netlink, rxe, ucma, uverbs};

const HEADERS: &str = "
#include <stddef.h>
#include <rdma/rdma_cma.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_rxe.h>
";

/// The kernel's `rdma_user_cm.h` cannot be read together with librdmacm's header.
const KERNEL_HEADERS: &str = "
#include <stddef.h>
#include <linux/netlink.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/rdma_user_cm.h>
";

/// C source with one static assertion for each size, offset or value.
#[derive(Default)]
pub(super) struct StaticAssertions(String);

impl StaticAssertions {
    pub(super) fn value(&mut self, expression: &str, value: u64) {
        writeln!(
            self.0,
            "_Static_assert({expression} == {value}, \"{expression}\");"
        )
        .unwrap();
    }

    pub(super) fn size(&mut self, name: &str, size: usize) {
        self.value(&format!("sizeof(struct {name})"), size as u64);
    }

    pub(super) fn offset(&mut self, name: &str, field: &str, offset: usize) {
        if !field.is_empty() {
            self.value(&format!("offsetof(struct {name}, {field})"), offset as u64);
        }
    }

    fn diagnostics(&self, headers: &str) -> String {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-xc", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("this test needs a C compiler, libibverbs-dev and librdmacm-dev");
        write!(compiler.stdin.take().unwrap(), "{headers}{}", self.0).unwrap();
        String::from_utf8_lossy(&compiler.wait_with_output().unwrap().stderr).into_owned()
    }

    #[track_caller]
    fn check(&self, headers: &str) {
        let diagnostics = self.diagnostics(headers);
        assert!(diagnostics.is_empty(), "{diagnostics}");
    }
}

#[test]
fn the_compiler_reports_a_wrong_offset() {
    let mut assertions = StaticAssertions::default();
    assertions.offset("rxe_sge", "lkey", 8);
    let diagnostics = assertions.diagnostics(HEADERS);
    assert!(diagnostics.contains("offsetof(struct rxe_sge, lkey)"));
}

#[test]
fn structures_have_the_headers_layouts() {
    uverbs::layouts().check(HEADERS);
    rxe::layouts().check(HEADERS);
    ucma::layouts().check(KERNEL_HEADERS);
    netlink::layouts().check(KERNEL_HEADERS);
}

#[test]
fn constants_have_the_headers_values() {
    uverbs::values().check(HEADERS);
    rxe::values().check(HEADERS);
    ucma::values().check(KERNEL_HEADERS);
    netlink::values().check(KERNEL_HEADERS);
}

#[test]
fn members_of_a_work_request_are_where_the_header_has_them() {
    let mut assertions = StaticAssertions::default();
    macro_rules! members {
        ($($member:ident { $($field:ident)* })*) => {$($(
            let path = concat!("wr.", stringify!($member), ".", stringify!($field));
            let offset = offset_of!(rxe::rxe_send_wr, wr) + offset_of!(rxe::members::$member, $field);
            assertions.offset("rxe_send_wr", path, offset);
        )*)*};
    }
    members! {
        rdma { remote_addr rkey }
        atomic { remote_addr compare_add swap rkey }
        ud { remote_qpn remote_qkey ah_num }
        mw { addr length mr_lkey mw_rkey rkey access }
    }
    assertions.check(HEADERS);
}
