# What the binding sees of the C++.

from libc.stdint cimport int64_t
from libcpp.string cimport string
from libcpp.vector cimport vector


cdef extern from "engine/isa/cpu.h" namespace "engine" nogil:
    ctypedef void (*Loop)()
    cppclass Kernels:
        bint has_vnni, has_bfloat
        Loop find_loop(const char* signature) const
    cppclass InstructionSet:
        string name
        Kernels kernels
    const vector[InstructionSet]& instruction_sets()

cdef extern from "engine/threads/count.h" namespace "engine" nogil:
    void set_quota(int cores)
    int thread_count()
    int set_thread_count(int threads)

cdef extern from "engine/threads/openmp.h" namespace "engine::openmp" nogil:
    int openmp_thread_count "engine::openmp::thread_count"()
    int most_threads()
    void note_team(int threads)
    size_t missing_room(int threads)

cdef extern from "engine/threads/team.h" namespace "engine" nogil:
    struct TeamChoice:
        int threads, openmp_threads
        vector[vector[vector[double]]]* times
    TeamChoice choose_team(int threads, bint may_follow)

cdef extern from "engine/program.h" namespace "engine" nogil:
    const int kWorkspace
    enum class Failure:
        kNone
        kIndexOutOfRange
        kOutOfMemory
        kQuantizedNan
        kRankedNan
    cppclass OperatorSource:
        pass
    cppclass Setting:
        string word
        double number
    enum PlaceKind "engine::Place::Kind":
        kArgument "engine::Place::kArgument"
        kConstant "engine::Place::kConstant"
        kTemporary "engine::Place::kTemporary"
    struct Place:
        PlaceKind kind
        size_t index, offset
    struct Constant:
        char* start
        int64_t bytes
    cppclass Extent "engine::Needs::Extent":
        int64_t bytes
        bint is_written
    cppclass Needs:
        vector[Extent] arguments
    cppclass Step:
        string name
        const OperatorSource* source
        vector[Setting] settings
        vector[size_t] sizes
        vector[Place] places
    cppclass Formulas:
        void add(const string& name, int64_t a, int64_t b) except +
        size_t size()
    cppclass Program:
        const Kernels* kernels
        size_t argument_count, temporary_count
        Formulas formulas
        vector[Constant] constants
        vector[Step] steps
    cppclass Frame:
        Frame(const Program& program) except +
        bint resize(const vector[int64_t]& given, int threads) except +
        int threads()
        const vector[int64_t]& values()
        const Extent& extent(size_t argument)
        const vector[int64_t]& sizes(size_t step)
        const Needs& needs(size_t step)
        const char* variant(size_t step)
        vector[char*] arguments
        char* address(const Place& place)
        Failure run(size_t& step, size_t end, const TeamChoice& choice, double seconds) except +
        bint is_for_host(size_t step)
        bint has_dropped_nan()
