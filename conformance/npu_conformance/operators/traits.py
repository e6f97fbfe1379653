"""What the input families must know of an operator and op_db does not say."""

import fnmatch
import re


class Names:
    """Shell patterns for the names of operators. F. stands for nn.functional."""

    def __init__(self, patterns: str) -> None:
        self.patterns = patterns.replace("F.", "nn.functional.").split()
        self._any = re.compile("|".join(map(fnmatch.translate, self.patterns)))

    def __contains__(self, operator: str) -> bool:
        return self._any.match(operator) is not None


# Their samples obey a condition that other values or sizes would break, and that the CPU does not always check: a
# definite or well-conditioned matrix, sorted bounds, offsets, pivots, counts, a degree that is a loop's length.
_FIXED_VALUES = Names(
    """
    linalg.[dehilqst]* linalg.cholesky* linalg.cond linalg.matrix_* linalg.pinv* linalg.norm.subgradients_at_zero
    cholesky* lu lu_* triangular_solve svd* pca_lowrank qr geqrf ormqr pinverse logdet matrix_exp norm.nuc
    F.ctc_loss F.max_unpool* F.embedding_bag F.one_hot F.multilabel_margin_loss F.fractional_max_pool*
    F.multi_head_attention_forward F.linear_cross_entropy* *_backward*
    bincount unravel_index histc histogram* searchsorted bucketize repeat_interleave combinations multinomial bernoulli
    normal* linspace* logspace* istft hash_tensor special.*_polynomial_* special.zeta
    """
)
# Internal entry points trust their caller to have checked shapes, and write out of bounds. Public ones cover them.
_TRUSTS_ITS_CALLER = Names("_[a-z]* native_* grid_sampler_*")
# The CPU's kernel reads or writes out of bounds when an operand is empty, or does not fit the shapes of the rest.
_MISREADS_ODD_SHAPES = Names("lu_unpack linalg.ldl_solve linalg.lstsq* F.ctc_loss")
# Their result depends on how the input lies in memory.
_READS_STORAGE = Names("as_strided* resize_ resize_as_")
# In place, these change a tensor's shape, which Dynamo refuses to do to an input.
_VIEWS = Names("squeeze squeeze.multiple unsqueeze transpose t")
_FOURIER_TRANSFORMS = Names("fft.*fft fft.*fft[2n] stft")
# The CPU's kernel reads out of bounds along an axis with a stride of 0.
_MISREADS_EXPANDED = Names("median nanmedian masked.median")
# Of two writes to one element, either may win.
_UNIQUE_INDICES = Names("scatter index_copy index_put put __getitem__")
# They only move or order values, or wrap around in a way that PyTorch defines.
_TAKES_INTEGER_LIMITS = Names(
    """
    sum nansum prod cumsum cumprod amax amin aminmax argmax argmin max.* min.* cummax cummin sort argsort msort topk
    kthvalue median mode unique* isin equal all any count_nonzero nonzero clamp where masked_fill masked_select gather
    index_select take __getitem__ scatter scatter_add index_add index_copy index_put cat stack clone flip roll
    repeat tril triu diff constant_pad_nd mm bmm dot
    """
)
# IEEE 754 or PyTorch's manual says what these make of an infinity, and so of a NaN.
_TAKES_INFINITIES = Names(
    """
    sum nansum mean nanmean amax amin aminmax argmax argmin max.* min.* cummax cummin cumsum sort argsort msort topk
    kthvalue median nanmedian all any count_nonzero nonzero clamp where masked_fill masked_select gather index_select
    take __getitem__ cat stack clone flip roll repeat tril triu constant_pad_nd logsumexp softmax log_softmax
    F.max_pool?d F.adaptive_max_pool?d F.embedding F.leaky_relu
    """
)
# With an infinity their result depends on the algorithm, but a NaN must come through: loss scaling relies on that.
_TAKES_NAN = Names(
    """
    prod cumprod var* std* norm linalg.vector_norm mm bmm mv dot matmul F.linear F.gelu F.hardswish F.glu lerp addcmul
    addcdiv F.layer_norm F.rms_norm F.mse_loss F.l1_loss F.avg_pool?d scatter_add index_add scatter_reduce.a???
    """
)
# IEEE 754 fixes the sign of a zero that these return.
_SIGNS_ITS_ZEROS = Names("neg abs positive mul div.no_rounding_mode copysign ceil floor trunc round sqrt square")
# Their values are fixed, but any size, bound or count is a sound option.
_TAKES_ANY_OPTION = Names("histc bincount combinations multinomial normal* linspace* logspace* linalg.diagonal")
# Beside the binary functions that take a number: the positions at which PyTorch's accelerators take a 0-d CPU tensor.
_HOST_SCALARS = {
    Names("maximum minimum max.binary min.binary atan2"): (0, 1),
    Names("where"): (0, 2),
    Names("fill logical_and logical_or logical_xor"): (1,),
    Names("masked_fill index_put lerp addcmul"): (2,),
    Names("index_fill"): (3,),
}


class Traits:
    def __init__(self, operator: str) -> None:
        self.reads_storage = operator in _READS_STORAGE
        self.free_values = not (self.reads_storage or operator in _FIXED_VALUES or operator in _TRUSTS_ITS_CALLER)
        self.checks_its_arguments = not (
            self.reads_storage or operator in _TRUSTS_ITS_CALLER or operator in _MISREADS_ODD_SHAPES
        )
        self.takes_any_option = self.free_values or operator in _TAKES_ANY_OPTION
        self.host_scalar_positions = next((at for names, at in _HOST_SCALARS.items() if operator in names), ())
        self.is_fourier_transform = operator in _FOURIER_TRANSFORMS
        self.is_view = operator in _VIEWS
        self.takes_expanded = self.free_values and operator not in _MISREADS_EXPANDED
        self.unique_indices = operator in _UNIQUE_INDICES
        self.takes_integer_limits = operator in _TAKES_INTEGER_LIMITS
        self.takes_infinities = operator in _TAKES_INFINITIES
        self.takes_nan = self.takes_infinities or operator in _TAKES_NAN
        self.signs_its_zeros = operator in _SIGNS_ITS_ZEROS
