"""Someone whom a service's login has let in."""

from dataclasses import KW_ONLY, dataclass

from dagflow._engine.settings import check_user


@dataclass(frozen=True)
class User:
    """What `login` returns for one of your users. Only `staff` see the runs of others."""

    id: str
    _: KW_ONLY
    staff: bool = False

    def __post_init__(self) -> None:
        check_user(self.id)
