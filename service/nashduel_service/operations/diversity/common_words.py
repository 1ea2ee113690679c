"""Words that say little about which answer a text gives, and words that reverse it.

Other languages have no common words here, so all their words count as uncommon.
"""

_ENGLISH = """
a about above absolutely across actually after again against all almost along already also although
always am among an and another answer any anyone anything are around as ask at away back based be
because become been before being below best better between both but by called can certainly choice
choose come consider considered could course d definitely did different do does doing done down
during each either else enough especially even ever every everything example few find first
following for from further get give given go going good got great had happy has have having he help
her here hers herself him himself his hope how however i if important in include includes including
indeed instead into is it its itself just keep kind know known last least less let like likely ll
look lot m made make makes making many may maybe me might more most much must my myself name need
new next now of off often oh ok okay on once only onto option or other others our ours out over own
per perhaps pick please popular prefer probably provide quite rather re really recommend s said same
say see several shall she should since so some someone something sometimes still such suggest sure
take tell than thank thanks that the their theirs them themselves then there therefore these they
thing things think this those though through thus to together too toward try under until up upon us
use used using usually various ve very want was way ways we well were what whatever when where
whether which while who whom whose why will with within would yet you your yours yourself
"""
_CHINESE = """
的 了 是 在 我 你 您 他 她 它 们 这 那 个 和 与 或 也 都 就 还 又 而 但 很 最 更 有 为 以 及 对 于
把 被 从 到 会 能 可 要 吗 呢 吧 啊 之 其 等 着 得 所 因 如 果
"""
COMMON_WORDS = _ENGLISH + _CHINESE
# The last word of "don't" is "t".
NEGATIONS = """
no not never neither nor none cannot t 不 没 无 否 非
nicht nein kein keine niet geen nie non pas não nunca не нет
"""
