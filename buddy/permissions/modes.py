"""The kinds of thing that a call can need, and what each mode does about each kind."""

from enum import Enum, auto

from buddy.core.permission import Mode, PermissionBehavior


class Kind(Enum):
    NOTHING = auto()  # no mode objects to it, though a rule may
    READ = auto()
    OUTSIDE_READ = auto()
    SECRET_READ = auto()
    APPROVAL = auto()  # changes no file: reaching a host, or a tool's own wish to ask
    EDIT = auto()
    OUTSIDE_EDIT = auto()
    GUARDED_EDIT = auto()  # of a secret, or of a file that decides what runs
    CHANGE = auto()  # any other command or tool

    def behavior(self, mode: Mode) -> PermissionBehavior:
        return _TABLE[self][_COLUMNS.index(mode)]

    @property
    def changes(self) -> bool:
        return self.behavior(Mode.PLAN) is DENY


RUN, ASK, DENY = PermissionBehavior.ALLOW, PermissionBehavior.ASK, PermissionBehavior.DENY

# `dontAsk` asks here; it is the dispatcher that turns the question into a refusal.
_COLUMNS = (
    Mode.ASK, Mode.DEFAULT, Mode.DONT_ASK, Mode.PLAN, Mode.ACCEPT_EDITS, Mode.AUTO, Mode.BYPASS
)  # fmt: skip
_TABLE = {
    #                   ask  default dontAsk plan  accept auto  bypass
    Kind.NOTHING:      (RUN, RUN,    RUN,    RUN,  RUN,   RUN,  RUN),
    Kind.READ:         (ASK, RUN,    RUN,    RUN,  RUN,   RUN,  RUN),
    Kind.OUTSIDE_READ: (ASK, ASK,    ASK,    ASK,  ASK,   ASK,  RUN),
    Kind.SECRET_READ:  (ASK, ASK,    ASK,    ASK,  ASK,   ASK,  RUN),
    Kind.APPROVAL:     (ASK, ASK,    ASK,    ASK,  ASK,   ASK,  RUN),
    Kind.EDIT:         (ASK, ASK,    ASK,    DENY, RUN,   RUN,  RUN),
    Kind.OUTSIDE_EDIT: (ASK, ASK,    ASK,    DENY, ASK,   ASK,  RUN),
    Kind.GUARDED_EDIT: (ASK, ASK,    ASK,    DENY, ASK,   ASK,  RUN),
    Kind.CHANGE:       (ASK, ASK,    ASK,    DENY, ASK,   ASK,  RUN),
}  # fmt: skip
