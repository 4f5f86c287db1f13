#include "binding/job.h"
#include "binding/python.h"
#include "train/metrics/recorder.h"

namespace lockstep::python {
namespace {

/// Exact running metrics by key. A key keeps only the values of its highest stamp.
class Sums {
 public:
  Sums() { recorder_.set_scope(Recorder::Scope::kTrainingStep); }

  void add(const std::string& key, const at::Tensor& value, double weight, Reduce reduce,
           std::int64_t stamp) {
    recorder_.set_step(stamp);
    recorder_.log(key, value, {.reduce = reduce, .weight = weight});
  }

  MetricTable& table() {
    recorder_.read_pending();
    return recorder_.steps;
  }

 private:
  Recorder recorder_{1};
};

Sums sums_of(MetricTable table) {
  Sums sums;
  sums.table() = std::move(table);
  return sums;
}

}  // namespace

void bind_sums(py::module_& module) {
  py::enum_<Reduce>(module, "Reduce", py::module_local())
      .value("mean", Reduce::kMean)
      .value("sum", Reduce::kSum)
      .value("min", Reduce::kMin)
      .value("max", Reduce::kMax);
  const auto encode = [](Sums& sums) { return py::bytes(sums.table().encode()); };
  const auto decode = [](const py::bytes& bytes) { return sums_of(MetricTable::decode(bytes)); };
  py::class_<Sums>(module, "Sums")
      .def(py::init<>())
      .def(py::init(decode))
      .def(py::pickle(encode, decode))
      .def("encode", encode)
      .def("add", &Sums::add)
      .def("erase", [](Sums& sums, const std::string& key) { sums.table().erase(key); })
      .def("values", [](Sums& sums) { return sums.table().values(); })
      .def(
          "merged",
          [](Sums& sums, const Job& job) {
            return sums_of(merge_over_ranks(sums.table(), job.runtime().group()));
          },
          Unlocked());
}

}  // namespace lockstep::python
