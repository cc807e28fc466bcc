"""A model of several inputs, given them in one matrix."""

from dataclasses import replace

from privaudit.audit.data.packing import Packing
from privaudit.audit.models.native import Native


def taking_packed(native: Native, packing: Packing) -> Native:
    if native.network is not None:
        return native.network.joined(packing).native()
    return replace(native.taking(packing.unpacked), packing=packing)
