//! The names in a D-Bus message's tree, and the codes on the wire that they stand for.

use ipcsnap_message::codec::Symbol;

crate::symbols::symbols! {
    // Forms.
    CREDENTIALS = "credentials",
    AUTH = "auth",
    DATA = "data",
    NEGOTIATE = "negotiate",
    BEGIN = "begin",
    COMMAND = "command",
    METHOD_CALL = "method_call",
    METHOD_RETURN = "method_return",
    ERROR = "error",
    SIGNAL = "signal",
    OTHER = "other_type",
    // The parts of a message.
    LINE = "line",
    ORDER = "order",
    LITTLE = "little",
    BIG = "big",
    TYPE = "type",
    FLAGS = "flags",
    SERIAL = "serial",
    HEADER = "header",
    BODY = "body",
    // Header fields.
    PATH = "path",
    INTERFACE = "interface",
    MEMBER = "member",
    ERROR_NAME = "error_name",
    REPLY_SERIAL = "reply_serial",
    DESTINATION = "destination",
    SENDER = "sender",
    SIGNATURE = "signature",
    UNIX_FDS = "unix_fds",
    FIELD = "field",
    CODE = "code",
    VALUE = "value",
    // Values.
    BYTE = "byte",
    BOOLEAN = "boolean",
    INT16 = "int16",
    UINT16 = "uint16",
    INT32 = "int32",
    UINT32 = "uint32",
    INT64 = "int64",
    UINT64 = "uint64",
    DOUBLE = "double",
    STRING = "string",
    OBJECT_PATH = "object_path",
    UNIX_FD = "unix_fd",
    FD_INDEX = "fd_index",
    BYTE_ARRAY = "byte_array",
    ARRAY = "array",
    EMPTY_ARRAY = "empty_array",
    STRUCT = "struct",
    ENTRY = "entry",
    VARIANT = "variant",
}

/// The forms that every D-Bus codec has come first among the names, in their order. Those of methods follow.
pub const FIXED_FORMS: usize = OTHER as usize;

pub const fn form_of(name: Symbol) -> usize {
    name as usize - 1
}

/// The label and the type of the header fields 1 to 9.
pub const HEADER_FIELDS: [(Symbol, u8); 9] = [
    (PATH, b'o'),
    (INTERFACE, b's'),
    (MEMBER, b's'),
    (ERROR_NAME, b's'),
    (REPLY_SERIAL, b'u'),
    (DESTINATION, b's'),
    (SENDER, b's'),
    (SIGNATURE, b'g'),
    (UNIX_FDS, b'u'),
];

const BASIC: [(u8, Symbol); 13] = [
    (b's', STRING),
    (b'u', UINT32),
    (b'y', BYTE),
    (b'b', BOOLEAN),
    (b'n', INT16),
    (b'q', UINT16),
    (b'i', INT32),
    (b'x', INT64),
    (b't', UINT64),
    (b'd', DOUBLE),
    (b'o', OBJECT_PATH),
    (b'g', SIGNATURE),
    (b'h', FD_INDEX),
];

/// `None` unless `code` is that of a basic type.
pub fn label_of(code: u8) -> Option<Symbol> {
    BASIC.iter().find(|basic| basic.0 == code).map(|basic| basic.1)
}

/// The first byte of the signature of a value with this label.
pub fn code_of(label: Symbol) -> Option<u8> {
    match label {
        UNIX_FD => Some(b'h'),
        BYTE_ARRAY | ARRAY | EMPTY_ARRAY => Some(b'a'),
        STRUCT => Some(b'('),
        ENTRY => Some(b'{'),
        VARIANT => Some(b'v'),
        _ => BASIC.iter().find(|basic| basic.1 == label).map(|basic| basic.0),
    }
}
