"""The symbols that an object file needs from outside. llvmlite can list only sections."""

import struct


def undefined_symbols(code: bytes) -> set[str]:
    """Of a little-endian 64-bit ELF or Mach-O object."""
    return _of_elf(code) if code.startswith(b"\x7fELF") else _of_mach_o(code)


def _name(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()


def _of_elf(code: bytes) -> set[str]:
    symtab = 2
    start, size, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, start + index * size) for index in range(count)]
    return {
        _name(code, sections[strings][1] + name)
        for kind, offset, length, strings in sections
        if kind == symtab
        for name, section in struct.iter_unpack("<I2xH16x", code[offset : offset + length])
        if name and not section
    }


def _of_mach_o(code: bytes) -> set[str]:
    symtab, command = 2, 32
    while (header := struct.unpack_from("<II", code, command))[0] != symtab:
        command += header[1]
    offset, count, strings = struct.unpack_from("<8xIII", code, command)
    symbols = struct.iter_unpack("<IxB10x", code[offset : offset + 16 * count])
    return {_name(code, strings + name).removeprefix("_") for name, section in symbols if not section}
