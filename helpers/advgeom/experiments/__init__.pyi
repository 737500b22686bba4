from .comparison import scorecard as scorecard
from .comparison import scores as scores
from .own_model import Table1 as Table1
from .own_model import table_1 as table_1
from .records import Record as Record
from .records import load_record as load_record
from .registry import RECIPES as RECIPES
from .runner import reproduce as reproduce
